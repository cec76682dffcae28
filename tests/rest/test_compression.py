import re
import zlib

import pytest

from ctrlpy import Client, Config, TooLarge
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.rest import Connection, settings
from tests.rest.clusters import write_kubeconfig
from tests.widgets import named

TEXT = "x" * 500_000


@pytest.fixture
async def unpacked(client, namespace, monkeypatch):
    """Notes each answer that is unpacked. The server compresses only long ones."""
    await client.create(named(ConfigMap, "long", namespace, data={"a": TEXT}))
    answers, real = [], zlib.decompressobj
    monkeypatch.setattr(zlib, "decompressobj", lambda bits: answers.append(bits) or real(bits))
    return answers


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(settings, "_LOOPBACK", re.compile("nowhere"))


@pytest.mark.parametrize(
    ("is_remote", "disabled", "expected"), [(True, False, 1), (True, True, 0), (False, False, 0)]
)
async def test_a_list_is_compressed_off_loopback_unless_the_kubeconfig_says_no(
    request, sandbox, namespace, tmp_path, unpacked, is_remote, disabled, expected
):
    if is_remote:
        request.getfixturevalue("remote")
    path = write_kubeconfig(tmp_path, sandbox, cluster={"disable-compression": disabled})
    async with Client.connect(Config.load(kubeconfig=path)) as reader:
        (listed,) = await reader.list(ConfigMap, namespace=namespace)
    assert (listed.data["a"], len(unpacked)) == (TEXT, expected)


async def test_the_limit_counts_what_is_unpacked(sandbox, maps, unpacked, remote):
    async with Connection(Config.load(kubeconfig=sandbox.kubeconfig)) as connection:
        with pytest.raises(TooLarge):
            await connection.request("GET", maps, action="list", compress=True, max_bytes=100_000)
    assert unpacked
