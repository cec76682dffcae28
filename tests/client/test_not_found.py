"""Only a 404 that is about the object means that the object is gone."""

import asyncio

import pytest

from ctrlpy import ApiError, Client, Config, KindNotServed, NotFound, RefManager, Unavailable
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.applyset import ApplySet, PruneError
from ctrlpy.refmanager import ClaimError
from ctrlpy.testing import eventually
from tests.caching import cached_client
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named

UNKNOWN_KIND = {"body": "404 page not found\n", "headers": {"Audit-Id": "1"}}
ANOTHER_OBJECT = {
    "body": {"kind": "Status", "reason": "NotFound", "details": {"name": "other", "kind": "roles"}}
}


@pytest.fixture
async def gadget(client, namespace):
    await install(client, Gadget)
    return await client.create(named(Gadget, "g", namespace, labels={"a": "b"}))


@pytest.fixture
async def proxied(proxy):
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as client:
        yield client


@pytest.mark.parametrize("answer", [UNKNOWN_KIND, ANOTHER_OBJECT, {}])
async def test_no_other_404_is_a_not_found(answer, gadget, proxied, proxy):
    proxy.respond(404, path="/gadgets/g", **answer)
    for call in (
        lambda: proxied.find(Gadget, *gadget.key),
        lambda: proxied.delete(gadget),
        lambda: proxied.update(gadget),
        lambda: proxied.patch(gadget, {"spec": {"size": 1}}),
        lambda: proxied.apply(named(Gadget, *gadget.key)),
    ):
        with pytest.raises(ApiError) as raised:
            await call()
        assert not isinstance(raised.value, NotFound)


async def test_a_kind_that_discovery_lacks_too_is_not_served(gadget, proxied, proxy):
    assert await proxied.find(Gadget, *gadget.key)
    proxy.respond(404, path="test.example.com", **UNKNOWN_KIND)
    with pytest.raises(KindNotServed):
        await proxied.find(Gadget, *gadget.key)
    with pytest.raises(KindNotServed):
        await proxied.delete(gadget)


async def test_a_404_for_a_subresource_is_checked_against_the_object(gadget, proxied, proxy):
    with pytest.raises(KindNotServed, match="scale of Gadget"):
        await proxied.subresource(gadget, "scale").get(Gadget)
    gone = {"kind": "Status", "reason": "NotFound", "details": {"name": "g", "kind": "gadgets"}}
    proxy.respond(404, path="/g/status", body=gone)
    with pytest.raises(Unavailable):
        await proxied.patch(gadget, {"status": {"note": "a"}}, subresource="status")


@pytest.mark.parametrize("path", ["/gadgets/g", "test.example.com"])
async def test_a_save_that_meets_an_unknown_kind_is_repeated(path, gadget, client, operate, proxy):
    faults = []

    async def act(_, gadget):
        gadget.status.note = "saved"
        if not faults:
            faults.append(proxy.respond(404, path=path, watch=False, count=2, **UNKNOWN_KIND))

    await operate(Scripted(act), kubeconfig=proxy.kubeconfig)

    async def saved():
        return (await client.get(Gadget, *gadget.key)).status.note == "saved"

    await eventually(saved)
    assert faults[0].hits == 2


async def test_a_cached_kind_does_not_look_empty_while_a_server_lacks_it(gadget, operate, proxy):
    cached = await cached_client(operate, proxy, Gadget, optional=True)
    with proxy.respond(404, path="test.example.com", **UNKNOWN_KIND) as fault:
        proxy.reset(watch=True)
        await eventually(lambda: fault.hits >= 3)
        listing = asyncio.create_task(cached.list(Gadget))
        await asyncio.sleep(0)
    assert await listing == [gadget]


async def test_a_claim_does_not_skip_an_object_whose_kind_is_unknown(gadget, proxied, proxy):
    owner = await proxied.create(named(ConfigMap, "owner", gadget.namespace))
    proxy.respond(404, method="PATCH", **UNKNOWN_KIND)
    with pytest.raises(ClaimError):
        await RefManager(proxied, owner, selector={"a": "b"}).claim(Gadget)


async def test_a_set_remembers_a_member_whose_kind_is_unknown(gadget, proxied, proxy):
    bundle = ApplySet(proxied, "set", namespace=gadget.namespace)
    await bundle.apply([named(Gadget, "member"), named(ConfigMap, "c")])
    with (
        proxy.respond(404, path="/apis/test.example.com", **UNKNOWN_KIND),
        pytest.raises(PruneError),
    ):
        await bundle.apply([named(ConfigMap, "c")])
    await bundle.apply([named(ConfigMap, "c")])
    assert await proxied.find(Gadget, "member", gadget.namespace) is None
