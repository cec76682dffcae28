import pytest

from tests.widgets import Gadget, install


@pytest.fixture
async def gadgets(client):
    await install(client, Gadget)
