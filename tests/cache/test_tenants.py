"""One namespace's trouble stops no other."""

import aiohttp
import pytest

from ctrlpy import Forbidden
from ctrlpy.api.core_v1 import ConfigMap, Namespace
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named


@pytest.fixture
async def troubled(sandbox, client, namespace):
    """A second tenant. Both namespaces carry the label that the first one's name makes."""
    await install(client, Gadget)
    other = sandbox.create_namespace()
    for each in (namespace, other):
        await client.patch(named(Namespace, each), {"metadata": {"labels": {namespace: "yes"}}})
    await client.create(named(Gadget, "theirs", other))
    return other


def owning():
    return Scripted(setup=lambda builder: builder.owns(ConfigMap))


@pytest.mark.parametrize(("by_name", "code"), [(False, 403), (True, 403), (False, 500)])
async def test_the_other_tenants_are_served_after_a_handover(
    by_name, code, troubled, client, namespace, proxy, operate
):
    options = (
        {"namespaces": [namespace, troubled]} if by_name else {"namespace_selector": namespace}
    )
    options |= {"leader_elect": True, "leader_election_namespace": namespace}
    leader = await operate(owning(), **options)
    await leader.settle(quiet=0.05)
    standby = owning()
    waiting = await operate(standby, kubeconfig=proxy.kubeconfig, **options)
    await eventually(
        lambda: sum(each.watch and troubled in each.path for each in proxy.requests) > 1
    )
    refusal = proxy.respond(code, path=f"{troubled}/")
    # A watch that is open meets the refusal only when it is renewed.
    proxy.reset(path=f"{troubled}/")
    watches = runtime_of(waiting.manager).cluster.cache.watches
    await eventually(lambda: any(watch.error for watch in watches))
    await leader.stop()
    await client.create(named(Gadget, "ours", namespace))
    await eventually(lambda: standby.passes["ours"])
    assert {each.name for each in await standby.client.list(Gadget)} == {"ours", "theirs"}
    assert not standby.passes["theirs"]
    refusal.heal()
    await eventually(lambda: standby.passes["theirs"])


async def test_a_named_namespace_that_was_never_listed_does_not_look_empty(
    troubled, client, namespace, operate, proxy
):
    proxy.respond(403, path=f"{troubled}/")
    await client.create(named(Gadget, "ours", namespace))
    await operate(
        reconciler := owning(), kubeconfig=proxy.kubeconfig, namespaces=[namespace, troubled]
    )
    await eventually(lambda: reconciler.passes["ours"])
    for scope in (None, troubled):
        with pytest.raises(Forbidden):
            await reconciler.client.list(Gadget, namespace=scope)


async def test_a_doubt_that_cannot_be_cleared_fails_no_other_tenants_read(
    troubled, namespace, operate, proxy
):
    reconciler = owning()
    operator = await operate(reconciler, kubeconfig=proxy.kubeconfig, namespace_selector=namespace)
    await operator.settle(quiet=0.05)
    proxy.respond(403, path=f"{troubled}/", method="GET", watch=False)
    with pytest.raises(Exception, match="not found"):
        await reconciler.client.update(named(ConfigMap, "absent", troubled))
    assert await reconciler.client.list(ConfigMap, namespace=namespace) == []


async def test_only_a_terminating_namespace_fails_no_probe(
    troubled, client, namespace, operate, proxy
):
    async def ready():
        url = f"http://{operator.manager.addresses['health']}/readyz"
        async with aiohttp.request("GET", url) as answer:
            return answer.ok

    async def unready():
        return not await ready()

    options = {"namespace_selector": namespace, "health_probe_bind_address": "127.0.0.1:0"}
    operator = await operate(owning(), kubeconfig=proxy.kubeconfig, **options)
    await eventually(ready)
    proxy.respond(403, path=f"{troubled}/")
    proxy.reset(path=f"{troubled}/")
    await eventually(lambda: sum(f"{troubled}/" in each.path for each in proxy.requests) > 8)
    await eventually(unready)
    await client.delete(named(Namespace, troubled))
    await eventually(ready)
    await operator.settle(quiet=0.05)
