from ctrlpy import Client, Config, Reconciler, Timers
from ctrlpy.api.core_v1 import ComponentStatus, ConfigMap
from ctrlpy.cache import listing
from ctrlpy.testing import eventually
from tests.caching import cached_client, reads
from tests.widgets import named


async def test_a_page_that_is_too_long_is_fetched_in_parts(client, namespace, proxy, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_BYTES", 50_000)
    sizes = [10_000] * 12 + [100_000] + [10] * 30
    for number, size in enumerate(sizes):
        await client.create(named(ConfigMap, f"c{number:02}", namespace, data={"a": "x" * size}))
    async with Client.connect(Config.load(kubeconfig=proxy.kubeconfig)) as proxied:
        listed = await proxied.list(ConfigMap, namespace=namespace)
    assert [len(each.data["a"]) for each in listed] == sizes
    limits = [int(each.query["limit"]) for each in reads(proxy, 0, "configmaps")]
    assert min(limits) == 1 < limits[-1]


async def test_deleting_a_collection_reads_no_content(client, namespace, monkeypatch):
    await client.create(named(ConfigMap, "large", namespace, data={"a": "x" * 100_000}))
    monkeypatch.setattr("ctrlpy.rest.attempts.MAX_BODY_BYTES", 50_000)
    await client.delete_all(ConfigMap, namespace=namespace)
    assert await client.list(ConfigMap, namespace=namespace) == []


async def test_a_kind_whose_watch_is_not_allowed_is_polled(client, namespace, operate, proxy):
    seen = []

    class Notes(Reconciler[ConfigMap]):
        async def reconcile(self, note):
            seen.append(note.name)

        async def missing(self, request):
            seen.append(f"no {request.name}")

    proxy.respond(405, watch=True)
    operator = await operate(Notes(), kubeconfig=proxy.kubeconfig, timers=Timers(watch=0.1))
    await operator.settle(quiet=0.05)
    note = await client.create(named(ConfigMap, "later", namespace))
    await eventually(lambda: seen)
    await operator.settle()
    await client.delete(note)
    await eventually(lambda: seen == ["later", "no later"])


async def test_no_watch_is_tried_for_a_kind_that_discovery_says_has_none(operate, proxy):
    cached = await cached_client(operate, proxy, ComponentStatus)
    assert await cached.list(ComponentStatus)
    assert not [each for each in proxy.requests if each.watch and "component" in each.path]
