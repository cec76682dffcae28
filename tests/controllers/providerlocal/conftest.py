"""A seed without a gardenlet: the CRDs, the namespace `garden`, and a shoot for each test."""

import pytest

from controllers.providerlocal import ProviderLocalPlugin
from ctrlpy import manifests
from ctrlpy.codegen.crds import crd_for
from tests.controllers.flavours import FLAVOURS, flavoured_sandbox
from tests.controllers.providerlocal.garden import create_shoot


@pytest.fixture(scope="module", params=FLAVOURS)
def sandbox(request, tmp_path_factory):
    with flavoured_sandbox(request.param, "gardener/crds") as running:
        if request.param == "generated":
            crds = tmp_path_factory.mktemp("crds") / "crds.yaml"
            crds.write_text(manifests.dump(map(crd_for, ProviderLocalPlugin.defines)))
            running.kubectl("create", f"--filename={crds}")
            running.kubectl("wait", "--for=condition=Established", "crds", "--all")
        running.kubectl("create", "namespace", "garden")
        yield running


@pytest.fixture
async def shoot(client):
    """The name of a new shoot namespace, and of its Cluster."""
    return await create_shoot(client)
