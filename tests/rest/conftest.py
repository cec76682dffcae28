import os

import pytest

from ctrlpy.rest import Config, Connection
from tests.rest.clusters import QUICK, get


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KUBERNETES_", "KUBECONFIG")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CTRLPY_SERVICE_ACCOUNT_DIR", str(tmp_path / "account"))


@pytest.fixture
async def direct(sandbox):
    async with Connection(Config.load(kubeconfig=sandbox.kubeconfig)) as connection:
        yield connection


@pytest.fixture
async def proxied(proxy):
    async with Connection(Config.load(kubeconfig=proxy.kubeconfig), timers=QUICK) as connection:
        yield connection


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
async def watch(direct, maps):
    """Opens a watch on the namespace's ConfigMaps, from the start of the test."""
    params = {"resourceVersion": (await get(direct, maps))["metadata"]["resourceVersion"]}
    return lambda connection: connection.watch(maps, action="watch maps", params=params)
