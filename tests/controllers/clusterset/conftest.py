import pytest

from controllers.clusterset.clusters import SveltosCluster, SveltosClusterV1alpha1
from controllers.clusterset.sets import ClusterSet, ClusterSetV1alpha1, Set, SetV1alpha1
from ctrlpy import manifests
from ctrlpy.codegen import crd_for, schemaless_crd_for
from tests.controllers.clusterset.world import World
from tests.controllers.flavours import FLAVOURS, flavoured_sandbox
from tests.discovery import wait_for_crds

CRDS = {
    "v1beta1": ("sveltos/crds", ClusterSet, Set, SveltosCluster),
    "v1alpha1": ("sveltos/crds-v1alpha1", ClusterSetV1alpha1, SetV1alpha1, SveltosClusterV1alpha1),
}


@pytest.fixture(scope="module", params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture(scope="module")
def sandbox(request, flavour):
    folder, *sets, cluster = CRDS[request.module.VERSION]
    with flavoured_sandbox(flavour, folder) as sandbox:
        if flavour == "generated":
            crds = [*map(crd_for, sets), schemaless_crd_for(cluster)]
            sandbox.kubectl("create", "--filename=-", input=manifests.dump(crds))
            wait_for_crds(sandbox)
        yield sandbox


@pytest.fixture
async def world(request, client, namespace, operate):
    world = World(client, namespace, operate, request.module.VERSION)
    await client.delete_all(world.kind("ClusterSet"))
    return world
