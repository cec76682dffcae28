import asyncio

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy import LeaseTimers, Request, TerminalError
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, Event
from ctrlpy.context import LeadershipLost
from ctrlpy.controller.shards import shard_of
from ctrlpy.manager.sharding import layout
from ctrlpy.manager.sharding.members import quota
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.manager.sharding.replicas import LAYOUT, LEADER, Replicas
from tests.widgets import Gadget, install, named

BRIEF = LeaseTimers(lease_duration=2, renew_deadline=1.5, retry_period=0.2)


def test_the_hashes_never_change_and_similar_names_are_spread():
    assert [shard_of(Request(name, "default"), 256) for name in "abc"] == [110, 114, 9]
    assert layout.name_of(8, ["b", "a"]) == "8-1eb7c54d"
    counts = [0] * 8
    for number in range(8000):
        counts[shard_of(Request(f"web-{number}", "default"), 8)] += 1
    assert max(counts) < 1.15 * min(counts)


@given(st.sets(st.text(max_size=3), min_size=1, max_size=9), st.integers(1, 64))
def test_the_shares_add_up_and_differ_by_one_at_most(members, count):
    shares = [quota(member, members, count) for member in members]
    assert sum(shares) == count
    assert max(shares) - min(shares) <= 1


@pytest.fixture
async def replicas(proxy, client, namespace, operate):
    """The proxy comes first so that it outlasts the operators, which release Leases through it."""
    await install(client, Gadget)
    replicas = Replicas(operate, client, namespace)
    yield replicas
    replicas.blocked.clear()
    assert replicas.overlaps == []


@pytest.fixture
async def led_by_another(client, namespace):
    """With one shard. A replica that led with brief timers could lose the lead under load."""
    annotations = {LAYOUT: layout.name_of(1, ["scripted"])}
    metadata = {"name": LEADER, "namespace": namespace, "annotations": annotations}
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
    await client.create(Lease.from_dict({"metadata": metadata, "spec": spec}))


async def idle(replicas):
    return "-shard-1-0" not in await replicas.held()


async def test_replicas_spread_the_shards_as_they_join_and_leave(replicas):
    await replicas.populate(6)
    solo = [Scripted(name="solo", shardable=False) for _ in range(3)]
    a = await replicas.start("a", 6, solo[0], least_privilege=True)
    await replicas.worked_by(a=6)
    b, c = await replicas.start("b", 6, solo[1]), await replicas.start("c", 6, solo[2])
    await replicas.worked_by(a=2, b=2, c=2)
    await eventually(lambda: [len(each.passes) for each in solo] == [6, 0, 0])

    await a.stop()
    await replicas.worked_by(b=3, c=3)
    await eventually(lambda: sorted(len(each.passes) for each in solo[1:]) == [0, 6])
    await asyncio.gather(b.stop(), c.stop())
    assert await replicas.held() == []


async def test_a_shard_is_handed_over_only_after_its_passes_have_ended(replicas):
    await replicas.populate(2)
    replicas.blocked = {"a"}
    await replicas.start("a", 2)
    await replicas.worked_by(a=2)
    await replicas.start("b", 2)
    await eventually(lambda: members(replicas, 2))
    await replicas.let_rounds_pass()
    assert list(replicas.active.values()) == ["a", "a"]
    replicas.blocked.clear()
    await replicas.worked_by(a=1, b=1)


async def members(replicas, count):
    return sum("-member-" in name for name in await replicas.held()) == count


async def test_the_shards_with_slow_passes_are_not_the_ones_given_up(replicas):
    await replicas.populate(6)
    replicas.blocked = set(replicas.names[::2])
    await replicas.start("a", 6)
    await replicas.worked_by(a=6)
    await replicas.worked_by(a=3)
    await replicas.start("b", 6)
    await replicas.worked_by(b=3)


@pytest.mark.parametrize(
    ("count", "shardable"),
    [(3, True), (None, True), (2, False)],
    ids=["another number", "no shards", "no longer shardable"],
)
async def test_a_new_layout_waits_for_the_passes_of_the_old(replicas, proxy, count, shardable):
    await replicas.populate(2)
    leader = await replicas.start("old", 2)
    await replicas.worked_by(old=2)
    await replicas.start("follower", 2, kubeconfig=proxy.kubeconfig)
    await replicas.worked_by(old=1, follower=1)
    replicas.blocked = {"follower"}
    await eventually(lambda: "follower" in replicas.active.values())
    # The follower still lists and renews, but cannot take a Lease, so the newcomer will lead.
    refusal = proxy.respond(503, method="GET", path=f"/leases/{LEADER}")
    await eventually(lambda: refusal.hits)
    await replicas.start(replicas.restless("new", shardable=shardable), count)
    former = (await replicas.lease()).spec.holder_identity
    await leader.stop()

    async def succeeded():
        return (await replicas.lease()).spec.holder_identity not in ("", former)

    await eventually(succeeded)
    refusal.heal()
    await replicas.let_rounds_pass()
    assert "new" not in replicas.last.values()
    replicas.blocked.clear()
    await replicas.worked_by(new=2)


async def test_shards_wait_for_a_leader_that_has_none(replicas):
    await replicas.populate(2)
    leader = await replicas.start("old", None)
    await replicas.worked_by(old=2)
    await replicas.start("new", 2)
    await replicas.let_rounds_pass()
    assert "new" not in replicas.last.values()
    await leader.stop()
    await replicas.worked_by(new=2)


async def test_a_shard_taken_just_as_its_layout_closes_is_not_worked_on(
    replicas, client, proxy, led_by_another
):
    await replicas.populate(1)
    claim = proxy.hang(method="POST", path="/leases")
    await replicas.start("late", 1, kubeconfig=proxy.kubeconfig)
    await eventually(lambda: claim.hits >= 2)  # The member's Lease and the shard's.
    await client.patch(await replicas.lease(), {"metadata": {"annotations": {LAYOUT: None}}})
    claim.heal()
    await eventually(lambda: replicas.lease("-shard-1-0"))
    await eventually(lambda: idle(replicas))
    assert replicas.last == {}


async def test_the_leader_restores_an_announcement_that_was_removed(replicas, client):
    await replicas.populate(2)
    await replicas.start("a", 2)
    await replicas.worked_by(a=2)
    await client.patch(await replicas.lease(), {"metadata": {"annotations": {LAYOUT: None}}})

    async def restored():
        return LAYOUT in (await replicas.lease()).metadata.annotations

    await eventually(restored)
    await replicas.worked_by(a=2)


async def test_a_replica_that_cannot_renew_cancels_its_passes_and_refuses_their_writes(
    replicas, client, namespace, proxy, led_by_another
):
    began, refusals = asyncio.Event(), []

    async def act(self, gadget):
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    await self.client.apply(named(ConfigMap, "late", namespace))
                except LeadershipLost as error:
                    refusals.append(error)

    await replicas.populate(1)
    await replicas.start(Scripted(act), 1, timers=BRIEF, kubeconfig=proxy.kubeconfig)
    await eventually(began.is_set)
    proxy.respond(503, path="/leases")
    await eventually(lambda: refusals)
    assert await client.find(ConfigMap, "late", namespace) is None


async def test_the_new_holder_catches_up_first_and_makes_up_for_what_it_dropped(
    replicas, client, namespace, proxy
):
    gone, enqueuers = [], []

    async def missing(request):
        gone.append(request.name)

    async def source(enqueue):
        enqueuers.append(enqueue)

    def setup(builder):
        builder.watches(ConfigMap, lambda config: [config.key])
        builder.source(source)

    async def act(_, gadget):
        if gadget.name == "broken":
            raise TerminalError("for good")

    [gadget] = await replicas.populate(1)
    broken = await client.create(named(Gadget, "broken", namespace))
    reconciler = Scripted(act, setup, missing=missing)
    operator = await replicas.start(reconciler, 1, kubeconfig=proxy.kubeconfig)
    await operator.settle()
    assert any(state.failing for state in operator.manager.report())
    await replicas.set_holder("-shard-1-0", "another")
    await eventually(lambda: not any(state.failing for state in operator.manager.report()))

    await client.create(named(ConfigMap, "mapped", namespace))
    enqueuers[0](Request("outside", namespace))
    await client.delete(broken)
    await eventually(lambda: len(operator.manager.report()) == 1)
    proxy.hold_events()
    await client.patch(gadget, {"spec": {"size": 7}})
    reconciler.seen.clear()
    assert gone == []
    await replicas.set_holder("-shard-1-0", "")
    await eventually(lambda: reconciler.seen and set(gone) == {"broken", "mapped", "outside"})
    assert {each.spec.size for each in reconciler.seen} == {7}


async def test_a_controller_that_starts_after_its_shards_were_taken_misses_no_key(
    replicas, client, namespace, proxy
):
    await replicas.populate(2)
    refusal = proxy.respond(403, path="/configmaps")
    late = Scripted(name="late", setup=lambda builder: builder.owns(ConfigMap))
    await replicas.start("a", 2, late, kubeconfig=proxy.kubeconfig)
    await replicas.worked_by(a=2)
    assert not late.passes
    refusal.heal()
    await eventually(lambda: len(late.passes) == 2)


async def test_a_replica_that_cannot_fill_its_cache_takes_no_shard_from_others(replicas, proxy):
    await replicas.populate(2)
    await replicas.start("a", 2)
    await eventually(lambda: members(replicas, 1))
    refusal = proxy.respond(403, path="/gadgets")
    await replicas.start("b", 2, kubeconfig=proxy.kubeconfig)
    await replicas.let_rounds_pass()
    await replicas.worked_by(a=2)
    refusal.heal()
    await replicas.worked_by(a=1, b=1)


async def test_a_replica_that_cannot_take_shards_stops_claiming_a_share(
    replicas, proxy, led_by_another
):
    await replicas.start("a", 1, timers=BRIEF, kubeconfig=proxy.kubeconfig)
    await eventually(lambda: members(replicas, 1))
    proxy.respond(403, method="GET", path="/leases")
    await eventually(lambda: members(replicas, 0))
    proxy.heal()
    await eventually(lambda: members(replicas, 1))


async def test_a_claim_whose_answer_was_lost_does_not_have_to_expire(
    replicas, client, namespace, proxy
):
    await replicas.populate(1)
    await client.create(named(Lease, f"{LEADER}-shard-1-0", namespace))
    lost = proxy.drop_responses(method="PUT", path="-shard-", count=1)
    await replicas.start("a", 1, kubeconfig=proxy.kubeconfig)
    await replicas.worked_by(a=1)
    assert lost.hits == 1


async def test_at_shutdown_the_shard_of_a_cancelled_pass_is_left_to_expire(replicas):
    await replicas.populate(1)
    replicas.blocked = {"a"}
    operator = await replicas.start("a", 1, shutdown_timeout=0.2)
    await replicas.worked_by(a=1)
    await operator.stop()
    assert not await idle(replicas)


async def test_the_events_of_the_last_passes_are_recorded(replicas, client, namespace):
    finish = asyncio.Event()

    async def act(self, gadget):
        self.events.warning(gadget, "Tired", "Nearly done")
        await finish.wait()
        # A repeat is held back for a while.
        self.events.warning(gadget, "Tired", "Nearly done")

    await replicas.populate(1)
    operator = await replicas.start(Scripted(act), 1, shutdown_timeout=30)
    await eventually(lambda: client.list(Event, namespace=namespace))
    operator.manager.stop()
    finish.set()
    await operator.stop()
    assert [event.count for event in await client.list(Event, namespace=namespace)] == [2]
    assert await idle(replicas)
