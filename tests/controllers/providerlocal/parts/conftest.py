import pytest

from tests.controllers.flavours import FLAVOURS
from tests.controllers.providerlocal.garden import seed


@pytest.fixture(scope="package", params=FLAVOURS)
def sandbox(request, tmp_path_factory):
    with seed(request.param, tmp_path_factory.mktemp("crds")) as running:
        yield running


@pytest.fixture
def run(operate, shoot):
    """Starts controllers with only the rights that they declare."""

    async def start(*parts, namespaces=(shoot,)):
        return await operate(*parts, namespaces=list(namespaces), least_privilege=True)

    return start
