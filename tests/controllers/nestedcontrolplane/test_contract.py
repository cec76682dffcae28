"""What Cluster API reads from our kinds, and what its stand-in does with that."""

import pytest

from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.nestedcontrolplane.clusters import Cluster
from controllers.nestedcontrolplane.kinds import NestedCluster, NestedControlPlane
from ctrlpy import Unstructured, owners
from ctrlpy.api.core_v1 import Event
from ctrlpy.testing import eventually
from tests.controllers.nestedcontrolplane.tenant import ENDPOINT, install_crds

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
PLANES = "nestedcontrolplanes.controlplane.cluster.x-k8s.io"
LABELS = {"cluster.x-k8s.io/v1beta1": "v1alpha4", "cluster.x-k8s.io/v1beta2": "v1alpha4"}


@pytest.fixture(autouse=True)
async def crds(sandbox):
    await install_crds(sandbox)


@pytest.fixture
def start(operate):
    plugin = NestedControlPlanePlugin()
    return lambda: operate(plugin, *plugin.stand_ins(), install_crds=False)


async def test_a_cluster_adopts_both_and_takes_the_endpoint_of_its_infrastructure(tenant, start):
    await start()
    await tenant.add_cluster(endpoint=None)
    cluster = await tenant.name_both()
    await tenant.add_plane(None)
    await tenant.add_infrastructure(None, controlPlaneEndpoint=ENDPOINT)

    await tenant.reaches("Ready", "False", "WaitingForComponents")
    assert (await tenant.get(Cluster)).to_dict()["spec"]["controlPlaneEndpoint"] == ENDPOINT
    for kind in (NestedControlPlane, NestedCluster):
        obj = await tenant.get(kind)
        assert [each.uid for each in obj.metadata.owner_references] == [cluster.metadata.uid]
        assert owners.controller_of(obj) is None
        assert obj.metadata.labels == {"cluster.x-k8s.io/cluster-name": "acme"}


async def test_a_status_of_the_former_contract_gains_the_fields_of_the_current(tenant, start):
    await tenant.create(components=())
    await tenant.add_infrastructure(await tenant.name_both())
    wanted = {
        NestedControlPlane: ("initialized", "controlPlaneInitialized"),
        NestedCluster: ("ready", "provisioned"),
    }
    for kind, (former, _) in wanted.items():
        patch = {"status": {former: True}}
        await tenant.client.patch(await tenant.get(kind), patch, subresource="status")

    await (await start()).settle(quiet=0.1)

    for kind, (former, current) in wanted.items():
        status = (await tenant.get(kind)).to_dict()["status"]
        assert (status[former], status["initialization"]) == (True, {current: True})


async def test_the_stand_in_says_why_cluster_api_would_not_accept_a_cluster(tenant, start, client):
    crd = await client.get(CRD, PLANES)
    assert crd.metadata.labels == LABELS
    await tenant.add_cluster()
    await tenant.name_both()
    await tenant.patch(Cluster, {"spec": {"infrastructureRef": None}})
    await tenant.add_plane(None)

    async def complains():
        events = await client.list(Event, namespace=tenant.namespace)
        assert {each.reason for each in events} == {"NoContractLabel", "NoInfrastructure"}

    await client.patch(crd, {"metadata": {"labels": None}})
    try:
        await start()
        await eventually(complains)
        assert (await tenant.plane()).metadata.owner_references == []
    finally:
        await client.patch(crd, {"metadata": {"labels": LABELS}})
    await tenant.reaches("CertificatesAvailable", "True")
