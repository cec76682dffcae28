import pytest

from tests.controllers.nestedcontrolplane.tenant import Tenant


@pytest.fixture
def tenant(client, namespace):
    return Tenant(client, namespace)
