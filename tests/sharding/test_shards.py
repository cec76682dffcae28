import asyncio
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy import LeaseTimers, Request, Result
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.controller.tenure import shard_of
from ctrlpy.manager.debug.state import Inspector
from ctrlpy.manager.sharding.members import quota
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named

NAMES = [f"g{number}" for number in range(12)]
PATIENT = LeaseTimers(lease_duration=40, renew_deadline=30, retry_period=0.3)


def test_the_hash_never_changes_and_spreads_similar_names():
    assert [shard_of(Request(name, "default"), 256) for name in "abc"] == [110, 114, 9]
    counts = [0] * 8
    for number in range(8000):
        counts[shard_of(Request(f"web-{number}", "default"), 8)] += 1
    assert max(counts) < 1.15 * min(counts)


@given(st.sets(st.text(max_size=3), min_size=1, max_size=9), st.integers(1, 64))
def test_the_shares_add_up_and_differ_by_one_at_most(members, count):
    shares = [quota(member, members, count) for member in members]
    assert sum(shares) == count
    assert max(shares) - min(shares) <= 1


class Replicas:
    """Operators whose passes never stop coming, and that note any two on one key at once."""

    def __init__(self, operate, namespace):
        self._operate, self._namespace = operate, namespace
        self.active, self.last, self.overlaps = set(), {}, []
        self.gate = asyncio.Event()
        self.gate.set()

    async def start(self, name, shards, *parts, timers=PATIENT, **options):
        async def act(_, gadget):
            if gadget.name in self.active:
                self.overlaps.append(gadget.name)
            self.active.add(gadget.name)
            self.last[gadget.name] = name
            try:
                await self.gate.wait()
                await asyncio.sleep(0.1)
            finally:
                self.active.discard(gadget.name)
            return Result(requeue_after=0)

        return await self._operate(
            Scripted(act, concurrency=len(NAMES)),
            *parts,
            shards=shards,
            leader_elect=True,
            leader_election_namespace=self._namespace,
            lease_timers=timers,
            **options,
        )

    async def worked_by(self, names):
        self.last.clear()
        await eventually(
            lambda: len(self.last) == len(NAMES) and set(self.last.values()) <= set(names)
        )


def held(operator):
    return set(operator.manager._duties.shards.share.tenures)


@pytest.fixture
async def replicas(client, namespace, operate):
    await install(client, Gadget)
    for name in NAMES:
        await client.create(named(Gadget, name, namespace))
    replicas = Replicas(operate, namespace)
    yield replicas
    assert replicas.overlaps == []


async def test_replicas_spread_the_shards_as_they_join_and_leave(replicas, client, namespace):
    solo = [Scripted(name="solo", shardable=False) for _ in range(3)]
    a = await replicas.start("a", 6, solo[0], least_privilege=True)
    await replicas.worked_by("a")
    b, c = await replicas.start("b", 6, solo[1]), await replicas.start("c", 6, solo[2])
    await eventually(lambda: [len(held(each)) for each in (a, b, c)] == [2, 2, 2])
    holders = {
        shard: name for name, each in zip("abc", (a, b, c), strict=True) for shard in held(each)
    }
    expected = {name: holders[shard_of(Request(name, namespace), 6)] for name in NAMES}
    await eventually(lambda: replicas.last == expected)
    assert [len(each.passes) for each in solo] == [len(NAMES), 0, 0]
    manager = b.manager
    inspector = Inspector("", manager._controllers, manager._cluster.cache, manager._duties)
    assert inspector.status()["replica"]["shards"].endswith("(of 6)")

    # The Leases last far longer than this test waits, so only a release can pass them on.
    await a.stop()
    await eventually(lambda: [len(held(each)) for each in (b, c)] == [3, 3])
    await replicas.worked_by("bc")
    await eventually(lambda: any(len(each.passes) == len(NAMES) for each in solo[1:]))
    await asyncio.gather(b.stop(), c.stop())
    leases = await client.list(Lease, namespace=namespace)
    assert [lease.name for lease in leases if lease.spec.holder_identity] == []


async def test_a_shard_is_handed_over_only_after_its_passes_have_ended(replicas, client, namespace):
    replicas.gate.clear()
    a = await replicas.start("a", 2)
    await eventually(lambda: len(replicas.active) == len(NAMES))
    b = await replicas.start("b", 2)
    (given_up,) = await eventually(lambda: {0, 1} - held(a))
    name = f"scripted-leader-election-shard-2-{given_up}"

    async def renewed(since):
        lease = await client.get(Lease, name, namespace)
        return lease if lease.spec.renew_time != since else None

    lease = await eventually(lambda: renewed(None))
    for _ in range(4):
        lease = await eventually(lambda lease=lease: renewed(lease.spec.renew_time))
    busy = any(shard_of(Request(each, namespace), 2) == given_up for each in NAMES)
    assert not (busy and held(b))
    replicas.gate.set()
    await eventually(lambda: held(b) == {given_up})


async def test_replicas_that_disagree_on_the_number_never_share_a_key(replicas):
    counts = [None, 4, 7, None]
    running = await replicas.start("0", counts[0])
    await replicas.worked_by("0")
    for number, count in itertools.islice(enumerate(counts), 1, None):
        old, new = str(number - 1), str(number)
        # The newcomer is made the leader while a follower of the old layout is still at work.
        follower = await replicas.start(old, counts[number - 1]) if counts[number - 1] else None
        if follower:
            follower.manager._duties.elector._observer.see = lambda *_: None
            follower.manager._duties.elector._observer.free_at = float("inf")
            await eventually(lambda follower=follower: held(follower))
        newcomer = await replicas.start(new, count)
        await replicas.worked_by(old)
        await running.stop()
        await replicas.worked_by(new)
        if follower:
            assert held(follower) == set()
            await follower.stop()
        running = newcomer


async def test_a_replica_that_cannot_renew_stops_and_its_successor_catches_up_first(
    replicas, client, namespace, proxy
):
    brief = LeaseTimers(lease_duration=5, renew_deadline=3.5, retry_period=0.3)
    await replicas.start("a", 2)
    await replicas.worked_by("a")
    b = await replicas.start("b", 2, timers=brief, kubeconfig=proxy.kubeconfig)
    (tenure,) = await eventually(lambda: list(b.manager._duties.shards.share.tenures.values()))
    replicas.gate.clear()
    outage = proxy.respond(503, path="/leases")
    await eventually(lambda: not held(b))
    with pytest.raises(Exception, match="does not hold the Lease"):
        tenure._check()
    replicas.gate.set()
    await replicas.worked_by("a")

    proxy.hold_events()
    for name in NAMES:
        await client.patch(named(Gadget, name, namespace), {"spec": {"size": 7}})
    reconciler = b.manager._controllers[0].reconciler
    reconciler.seen.clear()
    outage.heal()
    (shard,) = await eventually(lambda: held(b))
    ours = {name for name in NAMES if shard_of(Request(name, namespace), 2) == shard}
    await eventually(lambda: {gadget.name for gadget in reconciler.seen} == ours)
    assert {gadget.spec.size for gadget in reconciler.seen} <= {7}
