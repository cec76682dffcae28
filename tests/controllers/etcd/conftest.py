import pytest

from tests.controllers.etcd.world import World


@pytest.fixture
def world(request, client, namespace, operate):
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    return World(client, namespace, operate, current=parameters.get("sandbox") == "current")
