"""A seed for each file, and a shoot for each test."""

import pytest

from tests.controllers.flavours import FLAVOURS
from tests.controllers.providerlocal.garden import create_shoot, seed


@pytest.fixture(scope="module", params=FLAVOURS)
def sandbox(request, tmp_path_factory):
    with seed(request.param, tmp_path_factory.mktemp("crds")) as running:
        yield running


@pytest.fixture
async def shoot(client):
    """The name of a new shoot namespace, and of its Cluster."""
    return await create_shoot(client)
