"""A successor sees its predecessor's last write, and lists only if it has to."""

import asyncio

import pytest

from ctrlpy import LeaseTimers, Reconciler
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, LimitRange, Secret
from ctrlpy.cache import marks
from ctrlpy.client.client import backend_of
from ctrlpy.manager import handover
from ctrlpy.manager import lease as records
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.caching import Watching, reads
from tests.widgets import absent, named

NOTE = "handover.ctrlpy/note"


class Notes(Reconciler[LimitRange]):
    """Its one object has passes only at a start, and each notes all ConfigMaps."""

    def __init__(self, *more):
        self.seen, self._more = [], more

    def setup(self, builder):
        for kind in (ConfigMap, *self._more):
            builder.caches(kind)

    async def reconcile(self, obj):
        self.seen.append({each.name: each.data for each in await self.client.list(ConfigMap)})


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(marks, "_LONGEST_WAIT", 30)


@pytest.fixture(params=[None, 1], ids=["leader", "shard"])
async def pair(request, proxy, client, namespace, operate):
    """Starts two replicas, of which the second waits and goes through the proxy."""
    await client.create(named(LimitRange, "only", namespace))
    for name in ("edited", "deleted"):
        await client.create(named(ConfigMap, name, namespace))
    options = {
        "leader_elect": True,
        "leader_election_id": "notes",
        "leader_election_namespace": namespace,
        "lease_timers": LeaseTimers(lease_duration=120, renew_deadline=100, retry_period=0.1),
        "shards": request.param,
    }

    async def start(*more):
        first = await operate(working := Notes(), **options)
        await eventually(lambda: working.seen)
        second = await operate(waiting := Notes(*more), kubeconfig=proxy.kubeconfig, **options)
        watches = runtime_of(second.manager).cluster.cache.watches
        await eventually(lambda: all(watch.current for watch in watches))
        return working, first, waiting

    return start


@pytest.fixture(autouse=True)
def first_come_first_served(monkeypatch):
    """With one shard, the replica that came first keeps it."""
    order = []

    def quota(name, peers, count):
        order.extend([name] * (name not in order))
        return count * all(peer not in order[: order.index(name)] for peer in peers)

    monkeypatch.setattr("ctrlpy.manager.sharding.shards.quota", quota)


async def last_writes(working, namespace):
    await working.client.patch(named(ConfigMap, "edited", namespace), {"data": {"k": "last"}})
    await working.client.delete(named(ConfigMap, "deleted", namespace))


def listed(proxy, mark):
    return [kind for kind in ("configmaps", "limitranges", "secrets") if reads(proxy, mark, kind)]


async def test_it_waits_for_its_lagging_watch_and_lists_only_what_the_other_did_not_watch(
    pair, namespace, proxy
):
    working, first, waiting = await pair(Secret)
    proxy.delay_events(1, path="/configmaps")
    mark = len(proxy.requests)
    await last_writes(working, namespace)
    await first.stop()
    await eventually(lambda: waiting.seen)
    assert waiting.seen[0] == {"edited": {"k": "last"}}
    assert listed(proxy, mark) == ["secrets"]


async def test_it_never_sees_an_object_that_the_other_has_made_and_deleted(
    pair, client, namespace, proxy
):
    working, first, waiting = await pair()
    heard = []
    [watch] = backend_of(waiting.client).cluster.cache.watches_of(ConfigMap.definition.gvk)
    watch.handlers.append(lambda change: heard.append(change.subject.key.name))
    mark = len(proxy.requests)
    with proxy.hold_events(path="/configmaps"):
        await working.client.delete(
            await working.client.create(named(ConfigMap, "ghost", namespace))
        )
        await first.stop()
        await eventually(lambda: waiting.seen)
    await client.create(named(ConfigMap, "later", namespace))
    await eventually(lambda: heard)
    assert (heard, listed(proxy, mark)) == (["later"], [])


async def test_it_lists_a_kind_whose_watch_does_not_get_there(pair, namespace, proxy, monkeypatch):
    working, first, waiting = await pair()
    monkeypatch.setattr(marks, "_LONGEST_WAIT", 0.2)
    proxy.hold_events(path="/configmaps")
    mark = len(proxy.requests)
    await last_writes(working, namespace)
    await first.stop()
    await eventually(lambda: waiting.seen)
    assert waiting.seen[0] == {"edited": {"k": "last"}}
    assert listed(proxy, mark) == ["configmaps"]


async def test_it_lists_if_the_other_may_have_written_past_its_cache(pair, proxy):
    working, first, waiting = await pair()
    async with working.client.api_client():
        mark = len(proxy.requests)
    await first.stop()
    await eventually(lambda: waiting.seen)
    assert listed(proxy, mark) == ["configmaps", "limitranges"]


async def test_a_successor_removes_the_note(pair, client, namespace):
    _, first, waiting = await pair()
    await first.stop()
    await eventually(lambda: waiting.seen)
    working_on = (
        "notes-shard-1-0" if await client.find(Lease, "notes-shard-1-0", namespace) else "notes"
    )
    assert NOTE not in (await client.get(Lease, working_on, namespace)).metadata.annotations


async def test_a_watch_that_has_not_delivered_our_write_gets_no_mark(
    proxy, operate, namespace, monkeypatch
):
    operator = await operate(watching := Watching(ConfigMap), kubeconfig=proxy.kubeconfig)
    await operator.settle(quiet=0.05)
    cache = runtime_of(operator.manager).cluster.cache
    with proxy.hold_events(path="/configmaps"):
        await watching.client.create(named(ConfigMap, "late", namespace))
        patient = asyncio.create_task(marks.mark(cache))
        await asyncio.sleep(0)
        monkeypatch.setattr(marks, "_LONGEST_WAIT", 0)
        assert [each.objects for each in (await marks.mark(cache)).values()] == [0]
    assert [each.objects for each in (await patient).values()] == [1, 0]


async def test_a_deletion_whose_event_beat_its_response_is_no_obstacle(
    proxy, operate, client, namespace, monkeypatch
):
    doomed = await client.create(named(ConfigMap, "doomed", namespace))
    operator = await operate(watching := Watching(ConfigMap), kubeconfig=proxy.kubeconfig)
    await operator.settle(quiet=0.05)
    with proxy.hold_responses(method="DELETE"):
        deleting = asyncio.create_task(watching.client.delete(doomed))
        await eventually(lambda: absent(watching.client, ConfigMap, "doomed", namespace))
    await deleting
    monkeypatch.setattr(marks, "_LONGEST_WAIT", 0)
    assert len(await marks.mark(runtime_of(operator.manager).cluster.cache)) == 2


def lease(**spec):
    return {"metadata": {}, "spec": spec}


def test_a_note_counts_only_if_nobody_else_can_have_worked_since():
    note = '{"layout":"2-a","term":4,"marks":{"x":[9,1,7]}}'
    for term in (4, 5):
        assert handover.marks_in(note, "2-a", lease(leaseTransitions=term)) == {"x": (9, 1, 7)}
    for layout, term in (("2-a", 0), ("2-a", 6), ("2-b", 5), ("", 5)):
        assert handover.marks_in(note, layout, lease(leaseTransitions=term)) == {}
    assert handover.marks_in("edited by hand", "", lease()) == {}

    released = records.released(lease(holderIdentity="a", acquireTime="1"), note)
    assert records.note_of(released) == note
    # The first release keeps annotations as they are.
    for since in ({"acquireTime": "2"}, {"holderIdentity": "b"}):
        assert records.note_of(released | {"spec": released["spec"] | since}) == ""
