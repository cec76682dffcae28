"""A controller that watches a second cluster, whose kubeconfig is in a Secret."""

import asyncio

import pytest

from ctrlpy import Client, Config, ConnectionFailed, Reconciler, Request, Timers
from ctrlpy.api.core_v1 import ConfigMap, Event, Secret
from ctrlpy.controller.sources import feed
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import FaultProxy, eventually
from tests.faults.accounts import kubeconfig_with
from tests.faults.mirror import BRISK, gadget, watches
from tests.faults.processes import ready, unready
from tests.widgets import Gadget, named


@pytest.fixture(scope="module")
def second():
    with Sandbox() as own:
        yield own


class Reporter(Reconciler[Gadget]):
    """Notes in each Gadget what its namesake in the second cluster says."""

    def __init__(self, home, away):
        self.home, self.away, self.remote = home, away, None

    def setup(self, builder):
        builder.source(self.follow_second_cluster)

    async def follow_second_cluster(self, enqueue):
        secret = await self.client.get(Secret, "second", self.home)
        config = Config.from_kubeconfig(secret.data["kubeconfig"])
        async with Client.connect(config, timers=BRISK) as self.remote:
            await self.remote.follow(
                ConfigMap, lambda c: enqueue(Request(c.name, self.home)), namespace=self.away
            )

    async def reconcile(self, obj):
        found = await self.remote.find(ConfigMap, obj.name, self.away)
        obj.status.note = found.data["note"] if found else "absent"


async def test_changes_in_a_second_cluster_cause_passes_across_new_credentials_and_an_outage(
    client, namespace, operate, second, monkeypatch
):
    monkeypatch.setattr(feed, "_SOURCE_RECOVERY", 1.0)

    async def store(kubeconfig):
        data = {"kubeconfig": kubeconfig.encode()}
        await client.apply(named(Secret, "second", namespace, data=data))

    async def noted(text):
        assert (await client.get(Gadget, "a", namespace)).status.note == text

    away = second.create_namespace()
    await store(kubeconfig_with(second, "revoked"))
    await client.create(gadget("a", namespace))
    operator = await operate(Reporter(namespace, away), health_probe_bind_address="127.0.0.1:0")
    await eventually(lambda: unready(operator, "reporter", "Unauthorized"))
    with FaultProxy(second) as proxy:
        await store(proxy.kubeconfig.read_text())
        async with Client.connect(Config.load(kubeconfig=second.kubeconfig)) as remote:
            note = await remote.create(named(ConfigMap, "a", away, data={"note": "first"}))
            await eventually(lambda: noted("first"))
            with proxy.refuse():
                await eventually(lambda: unready(operator, "reporter", proxy.url[8:]))
                await remote.patch(note, {"data": {"note": "missed"}})
            await eventually(lambda: noted("missed"))
            await remote.delete(note)
            await eventually(lambda: noted("absent"))
        await eventually(lambda: ready(operator))
        await operator.stop()


@pytest.mark.parametrize("status", [401, 503])
async def test_a_second_clusters_failure_is_told_in_an_event_and_fails_no_probe(
    status, client, namespace, operate, proxy
):
    class Visitor(Reconciler[Gadget]):
        async def reconcile(self, obj):
            config, timers = Config.load(kubeconfig=proxy.kubeconfig), Timers(retry=0.01)
            async with Client.connect(config, timers=timers) as remote:
                await remote.find(ConfigMap, "a", namespace)

    proxy.respond(status)
    await client.create(gadget("a", namespace))
    operator = await operate(Visitor(), health_probe_bind_address="127.0.0.1:0")
    events = await eventually(lambda: client.list(Event, namespace=namespace))
    assert events[0].reason == "ReconcileFailed"
    await eventually(lambda: ready(operator))


async def test_a_read_that_waits_for_a_followed_kind_goes_live_when_following_ends(
    namespace, proxy
):
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig), timers=BRISK) as remote:
        following = asyncio.create_task(remote.follow(ConfigMap, print, namespace=namespace))
        await eventually(lambda: watches(proxy, "configmaps"))
        relist = proxy.hang(path="limit=", count=1)
        proxy.drop_responses(method="POST", count=1)
        nameless = ConfigMap.from_dict({"metadata": {"generateName": "a-", "namespace": namespace}})
        with pytest.raises(ConnectionFailed):
            await remote.create(nameless)
        reading = asyncio.create_task(remote.list(ConfigMap, namespace=namespace))
        await eventually(lambda: relist.hits)
        following.cancel()
        assert len(await asyncio.wait_for(reading, 10)) == 1


async def test_follow_refuses_an_async_handler_which_it_would_never_await(client):
    async def handler(obj):
        pass

    with pytest.raises(TypeError, match="plain function"):
        await asyncio.wait_for(client.follow(ConfigMap, handler), 5)
