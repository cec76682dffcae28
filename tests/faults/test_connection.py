"""A running operator whose connections go silent, break, expire or are refused."""

import asyncio

import pytest

from ctrlpy import LeaseTimers, Reconciler, Timers, Unstructured
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.cache import listing
from ctrlpy.testing import eventually
from tests.faults.mirror import converged, edit, gadget, lists, watches
from tests.faults.processes import LONG_LEASE, probe, ready, unready
from tests.widgets import named

PATIENT = Timers(retry=0.01)


@pytest.fixture
def done(client, namespace):
    return lambda: converged(client, namespace)


async def test_silent_connections_are_replaced_also_under_a_write(
    client, namespace, proxy, start, done
):
    await start()
    first = await client.create(gadget("a", namespace))
    await eventually(done)
    in_flight = proxy.hold_responses(method="PATCH", path="/configmaps", count=1)
    await edit(client, first, k="in flight")
    await eventually(lambda: in_flight.hits)
    assert proxy.stall().hits
    await client.create(gadget("unseen", namespace))
    await eventually(done, timeout=20)


async def test_a_quiet_watch_is_renewed_without_a_list(proxy, start):
    operator = await start()
    await eventually(lambda: len(watches(proxy, "gadgets")) >= 3)
    assert len(lists(proxy, "gadgets")) == len(lists(proxy, "configmaps")) == 1
    await ready(operator)


@pytest.mark.parametrize("fault", ["reset", "cut_watches"])
async def test_a_broken_watch_resumes_from_its_last_whole_event(
    client, namespace, proxy, start, done, fault
):
    operator = await start(timers=PATIENT)
    obj = await client.create(gadget("a", namespace))
    await eventually(done)
    await operator.settle(quiet=0.05)
    last = (await client.get(type(obj), "a", namespace)).metadata.resource_version
    listed, watched = len(lists(proxy, "gadgets")), len(watches(proxy, "gadgets"))
    with proxy.hold_events(path="/gadgets"):
        await edit(client, obj, k="new")
        struck = getattr(proxy, fault)(path="/gadgets", watch=True, count=1)
    await eventually(done)
    assert struck.hits == 1
    assert int(watches(proxy, "gadgets")[watched].query["resourceVersion"]) >= int(last)
    assert len(lists(proxy, "gadgets")) == listed


async def test_a_watch_that_breaks_at_every_event_gives_way_to_lists(
    client, namespace, proxy, start, done
):
    await start(timers=PATIENT)
    await eventually(lambda: watches(proxy, "gadgets"))
    proxy.cut_watches(path="/gadgets")
    await client.create(gadget("a", namespace))
    await eventually(done, timeout=20)


async def test_deletions_missed_before_a_410_are_delivered(
    client, namespace, proxy, start, mirror, done
):
    await start(timers=PATIENT)
    kept, doomed = [await client.create(gadget(name, namespace, size=0)) for name in "ab"]
    await eventually(done)
    with proxy.hold_events():
        await client.patch(doomed, {"metadata": {"finalizers": None}})
        await client.delete(doomed)
        await client.delete(named(ConfigMap, kept.name, namespace))
        expiry = proxy.expire_watches()
        await eventually(lambda: expiry.hits >= 2)
        expiry.heal()
    await eventually(lambda: "b" in mirror.gone, timeout=15)
    await client.delete(named(ConfigMap, doomed.name, namespace))
    await eventually(done)


async def test_an_expired_continue_token_starts_the_list_again(
    client, namespace, proxy, start, done, monkeypatch
):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    for name in "abcde":
        await client.create(gadget(name, namespace))
    expiry = proxy.respond(410, path="continue=", count=1)
    await start()
    await eventually(done)
    assert expiry.hits == 1


async def test_a_throttled_watch_waits_as_told(client, namespace, proxy, start, done):
    proxy.respond(429, headers={"Retry-After": "1"}, path="/gadgets", watch=True, count=1)
    await start()
    await eventually(lambda: watches(proxy, "gadgets"))
    refused, accepted, *_ = (r for r in proxy.requests if r.watch and "gadgets" in r.path)
    assert accepted.received - refused.received >= 1
    await client.create(gadget("a", namespace))
    await eventually(done)
    assert len(lists(proxy, "gadgets")) == 1


@pytest.mark.parametrize(("status", "body"), [(500, None), (404, "<h1>no backend</h1>")])
async def test_errors_fail_readiness_but_end_no_watch_and_delete_nothing(
    client, namespace, proxy, start, mirror, done, status, body
):
    operator = await start()
    obj = await client.create(gadget("a", namespace))
    await eventually(done)
    with proxy.respond(status, body=body):
        proxy.reset()
        await eventually(lambda: unready(operator, "informer-sync", "gadgets"))
        assert await probe(operator, "/healthz") == (200, "ok")
        await edit(client, obj, k="new")
    await eventually(done)
    await eventually(lambda: ready(operator))
    assert mirror.gone == []


async def test_a_create_whose_answer_is_lost_is_not_made_twice(
    recorder, client, namespace, proxy, start, done
):
    await start(timers=PATIENT)
    await eventually(lambda: watches(proxy, "configmaps"))
    proxy.hold_events(path="/configmaps")
    lost = proxy.drop_responses(method="POST", path="/configmaps", count=1)
    await client.create(gadget("a", namespace))
    await eventually(done, timeout=15)
    assert lost.hits == 1
    assert recorder.writes(namespace=namespace).count(("create", "configmaps")) == 1


class Onlooker(Reconciler[Secret]):
    def setup(self, builder):
        for number in range(120):
            builder.caches(Secret, labels={"number": str(number)})

    async def reconcile(self, secret):
        pass


async def test_120_watches_hold_up_neither_writes_nor_the_lease(
    client, namespace, proxy, start, done
):
    def renewals():
        return sum(r.method == "PUT" and r.status == 200 for r in proxy.requests)

    # These watches outlast the test, so nothing can wait for one's place.
    options = {"leader_elect": True, "leader_election_namespace": namespace}
    timers = Timers(watch=300, connect=120, read_silence=120, silence=120, request=120)
    await start(Onlooker(), timers=timers, lease_timers=LeaseTimers(**LONG_LEASE), **options)
    await eventually(lambda: len(watches(proxy, "secrets")) > 120, timeout=120)
    before = renewals()
    await client.create(gadget("a", namespace))
    await asyncio.gather(eventually(done), eventually(lambda: renewals() > before))


async def test_an_aggregated_api_that_is_down_holds_up_only_its_own_controller(
    client, namespace, start, done
):
    group = f"{namespace}.example.com"

    class Dependent(Reconciler):
        def setup(self, builder):
            builder.reconciles(Unstructured.of(f"{group}/v1", "Thing"))

        async def reconcile(self, thing):
            pass

    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec["service"] = {"namespace": namespace, "name": "absent"}
    kind = Unstructured.of("apiregistration.k8s.io/v1", "APIService")
    service = await client.create(
        kind.from_dict({"metadata": {"name": f"v1.{group}"}, "spec": spec})
    )
    try:
        operator = await start(Dependent(), install_crds=False)
        await eventually(lambda: unready(operator, f"discover {group}/v1"), timeout=15)
        await client.create(gadget("a", namespace))
        await eventually(done)
    finally:
        await client.delete(service)
    await eventually(lambda: ready(operator))
