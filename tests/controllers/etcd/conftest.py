import pytest

from tests.controllers.etcd.world import World


@pytest.fixture
def world(client, namespace, operate):
    return World(client, namespace, operate)
