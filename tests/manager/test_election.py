import asyncio
import contextlib
import json
import time
from datetime import datetime

import anyio
import pytest
from prometheus_client import REGISTRY

from ctrlpy.context import LeadershipLost
from ctrlpy.manager import election
from ctrlpy.manager.election import Elector
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.model import Request
from ctrlpy.rest import Config, Connection, KindNotServed
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import eventually

# No load on the machine makes these run out, so a test that ends in time did not wait for them.
PATIENT = LeaseTimers(lease_duration=200, renew_deadline=150, retry_period=0.05)
BRIEF = LeaseTimers(lease_duration=2, renew_deadline=1.5, retry_period=0.05)


class Stage:
    """One Lease, its candidates and their tasks."""

    def __init__(self, resources, connection, namespace):
        self.resources, self.connection, self.namespace = resources, connection, namespace

    async def elector(self, identity, *, timers=PATIENT, through=None, name="lock"):
        connection = self.connection
        if through:
            config = Config.load(kubeconfig=through.kubeconfig)
            connection = await self.resources.enter_async_context(Connection(config))
        return Elector(
            connection, name=name, namespace=self.namespace, identity=identity, timers=timers
        )

    async def leader(self, identity, **options):
        elector = await self.elector(identity, **options)
        await asyncio.wait_for(elector.acquire(), 30)
        return elector

    def start(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.resources.push_async_callback(stop, task)
        return task

    async def call(self, method, body=None, content_type="application/json"):
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases"
        response = await self.connection.request(
            method,
            path if method == "POST" else f"{path}/lock",
            action="stage the Lease",
            body=body and json.dumps(body).encode(),
            content_type=content_type,
        )
        return json.loads(response.body)

    async def spec(self):
        return (await self.call("GET"))["spec"]

    async def create(self, spec, **metadata):
        await self.call("POST", {"metadata": {"name": "lock", **metadata}, "spec": spec})

    async def patch(self, **patch):
        await self.call("PATCH", patch, "application/merge-patch+json")

    async def renewals(self, count):
        seen = set()

        async def enough():
            seen.add((await self.spec())["renewTime"])
            return len(seen) > count

        await eventually(enough)


async def stop(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError, LeadershipLost):
        await task


@contextlib.asynccontextmanager
async def staged(sandbox, namespace):
    async with contextlib.AsyncExitStack() as resources:
        connection = Connection(Config.load(kubeconfig=sandbox.kubeconfig))
        yield Stage(resources, await resources.enter_async_context(connection), namespace)


@pytest.fixture
async def stage(sandbox, namespace):
    async with staged(sandbox, namespace) as stage:
        yield stage


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the electors' clock and not the event loop's, as a suspend does."""

    def skip(seconds):
        clock = election.clock
        monkeypatch.setattr(election, "clock", lambda: clock() + seconds)

    return skip


def gauge():
    return REGISTRY.get_sample_value("leader_election_master_status", {"name": "lock"})


async def test_one_of_many_candidates_wins_each_lease(stage):
    electors = [await stage.elector(None, name=f"shard-{n % 4}") for n in range(12)]
    won = await asyncio.gather(*(elector.try_acquire() for elector in electors))
    assert [sum(won[shard::4]) for shard in range(4)] == [1] * 4
    assert [elector.error for elector in electors] == [None] * 12


async def test_a_standby_takes_over_a_released_lease_without_waiting_it_out(stage):
    first, second = await stage.leader("first"), await stage.elector("second")
    keeping, standing_by = stage.start(first.keep()), stage.start(second.acquire())
    await stage.renewals(2)
    assert (first.leading, second.leading, gauge()) == (True, False, 1)
    await stop(keeping)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await first.release()
    with pytest.raises(LeadershipLost, match=f"Lease {stage.namespace}/lock: it was released"):
        first.check()
    await asyncio.wait_for(standing_by, 30)
    spec = await stage.spec()
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("second", 1)
    await second.release()
    assert gauge() == 0


async def test_a_default_standby_looks_every_second_and_wakes_for_the_expiry(stage, monkeypatch):
    await stage.create({"holderIdentity": "crashed", "leaseDurationSeconds": 15})
    elector, now, pauses = await stage.elector("a", timers=LeaseTimers()), 0.0, []

    async def sleep(seconds):
        nonlocal now
        now += seconds
        pauses.append(seconds)

    monkeypatch.setattr(election, "clock", lambda: now)
    monkeypatch.setattr(election.anyio, "sleep", sleep)
    await elector.acquire()
    assert max(pauses) <= 1
    assert 15 <= now <= 15.1


@pytest.mark.parametrize("year", [1999, 2999])
async def test_expiry_follows_the_holders_duration_and_ignores_its_clock(stage, skip_ahead, year):
    def stamp(second):
        return f"{year}-01-01T00:00:0{second}.000000+09:00"

    await stage.create(
        {"holderIdentity": "skewed", "leaseDurationSeconds": 1000, "renewTime": stamp(0)}
    )
    standby = await stage.elector("standby")
    assert not await standby.try_acquire()
    skip_ahead(900)
    await stage.patch(spec={"renewTime": stamp(1)})
    assert not await standby.try_acquire()
    skip_ahead(900)
    await stage.patch(metadata={"labels": {"not": "a-renewal"}})
    assert not await standby.try_acquire()
    skip_ahead(100)
    assert await standby.try_acquire()


async def test_what_others_put_in_the_lease_is_kept(stage):
    await stage.create({"leaseTransitions": 6}, labels={"team": "a"})
    leader = await stage.leader("a")
    await stage.patch(metadata={"annotations": {"note": "b"}})
    assert await leader.try_acquire()
    assert leader.error is None
    await leader.release()
    lease = await stage.call("GET")
    assert lease["metadata"]["labels"] == {"team": "a"}
    assert lease["metadata"]["annotations"] == {"note": "b"}
    assert (lease["spec"]["holderIdentity"], lease["spec"]["leaseTransitions"]) == ("", 7)


async def test_two_replicas_with_one_identity_do_not_both_lead(stage):
    leader, twin = await stage.leader("same"), await stage.elector("same")
    assert not await twin.try_acquire()
    await twin.release()
    assert await leader.try_acquire()


@pytest.mark.parametrize(("rival", "why"), [("b", "b has taken it"), ("", "cleared its holder")])
async def test_a_leader_stops_on_seeing_another_holder_and_leaves_it_alone(stage, rival, why):
    leader = await stage.leader("a")
    await stage.patch(spec={"holderIdentity": rival})
    before = await stage.spec()
    with pytest.raises(LeadershipLost, match=why):
        await asyncio.wait_for(leader.keep(), 30)
    await leader.release()
    assert await stage.spec() == before


async def test_a_leader_that_cannot_renew_stops_before_the_standby_starts(stage, proxy):
    leader = await stage.leader("cut-off", timers=BRIEF, through=proxy)
    standby = await stage.elector("standby")
    proxy.hang()
    keeping = stage.start(leader.keep())
    await asyncio.wait_for(standby.acquire(), 30)
    assert not leader.leading
    with pytest.raises(LeadershipLost, match=r"not renewed within 1\.5 s"):
        await asyncio.wait_for(keeping, 30)


async def test_a_thawed_leader_may_not_write_or_renew_until_it_acquires_again(stage, skip_ahead):
    leader = await stage.leader("a")
    leader.check()
    before = await stage.spec()
    skip_ahead(PATIENT.renew_deadline)
    assert (leader.leading, gauge()) == (False, 0)
    with pytest.raises(LeadershipLost, match="frozen"):
        leader.check()
    with pytest.raises(LeadershipLost):
        await leader.keep()
    assert await stage.spec() == before
    assert await leader.try_acquire()
    leader.check()


@pytest.mark.parametrize("renewing", [False, True])
async def test_the_deadline_counts_from_before_the_write(stage, proxy, skip_ahead, renewing):
    elector = await stage.elector("a", through=proxy)
    if renewing:
        assert await elector.try_acquire()
    with proxy.hold_responses(method="PUT" if renewing else "POST") as held:
        attempt = stage.start(elector.try_acquire())
        await eventually(lambda: held.hits)
        skip_ahead(100)
    assert await attempt
    skip_ahead(50)
    assert not elector.leading


async def test_an_answer_after_the_deadline_revives_nothing(stage, proxy, skip_ahead):
    leader = await stage.leader("a", through=proxy)
    skip_ahead(100)
    with proxy.hold_responses(method="PUT") as held:
        keeping = stage.start(leader.keep())
        await eventually(lambda: held.hits)
        skip_ahead(50)
    with pytest.raises(LeadershipLost):
        await asyncio.wait_for(keeping, 10)


async def test_writes_that_landed_unanswered_cost_no_leadership(stage, proxy):
    proxy.drop_responses(method="POST", count=1)
    leader = await stage.leader("a", through=proxy)
    dropped = proxy.drop_responses(method="PUT", count=2)
    keeping = stage.start(leader.keep())
    await stage.renewals(4)
    await eventually(lambda: dropped.hits == 2 and leader.error is None)
    assert not keeping.done()
    assert (await stage.spec())["leaseTransitions"] == 0


async def test_a_silent_connection_costs_no_leadership(stage, proxy):
    timers = LeaseTimers(lease_duration=6, renew_deadline=5, retry_period=0.05)
    leader = await stage.leader("a", timers=timers, through=proxy)
    assert proxy.stall().hits
    keeping = stage.start(leader.keep())
    await stage.renewals(2)
    assert not keeping.done()


async def test_two_renewals_that_hang_cost_no_leadership(stage, proxy):
    timers = LeaseTimers(lease_duration=6, renew_deadline=5, retry_period=0.05)
    leader = await stage.leader("a", timers=timers, through=proxy)
    hung = proxy.hang(method="PUT", count=2)
    keeping = stage.start(leader.keep())
    await stage.renewals(2)
    assert (hung.hits, keeping.done()) == (2, False)


async def test_a_slow_server_lets_many_leases_be_acquired_kept_annotated_and_released(stage, proxy):
    """Each answer takes a quarter of the deadline. client-go waits for a half."""
    timers = LeaseTimers(lease_duration=60, renew_deadline=9, retry_period=4)
    connection = Connection(Config.load(kubeconfig=proxy.kubeconfig))
    await stage.resources.enter_async_context(connection)
    electors = [
        Elector(connection, name=name, namespace=stage.namespace, timers=timers)
        for name in ("lock", *(f"shard-{number}" for number in range(19)))
    ]
    # On a busy machine, twenty TLS handshakes at once would add to the delay.
    leases = Leases(connection, Request("lock", stage.namespace), PATIENT)
    await asyncio.gather(*(leases.all() for _ in electors))
    proxy.delay_responses(2.2)
    assert all(await asyncio.gather(*(each.try_acquire() for each in electors)))
    keeping = [stage.start(each.keep()) for each in electors]
    await electors[0].annotate("note", "a")
    await stage.renewals(1)
    assert [each.error for each in electors if not each.leading or each.error] == []
    for task in keeping:
        await stop(task)
    await electors[0].release()
    lease = await stage.call("GET")
    assert (lease["metadata"]["annotations"], lease["spec"]["holderIdentity"]) == (
        {"note": "a"},
        "",
    )


async def test_a_slow_answer_counts_although_the_attempts_beside_it_are_refused(stage, proxy):
    timers = LeaseTimers(lease_duration=200, renew_deadline=150, retry_period=149.9)
    leader = await stage.leader("a", timers=timers, through=proxy)
    with proxy.hold_responses(method="PUT", count=1) as held:
        renewing = stage.start(leader.try_acquire())
        await eventually(lambda: held.hits)
        refused = proxy.respond(403)
        await eventually(lambda: refused.hits > 1)
    assert await renewing
    assert leader.error is None


async def test_a_404_that_is_not_about_the_lease_does_not_mean_that_it_is_gone(stage, proxy):
    leader = await stage.leader("a", through=proxy)
    standby = await stage.elector("b", through=proxy)
    connection = Connection(Config.load(kubeconfig=proxy.kubeconfig))
    await stage.resources.enter_async_context(connection)
    leases = Leases(connection, Request("lock", stage.namespace), PATIENT)
    earlier = len(proxy.requests)
    with proxy.respond(404, body="404 page not found", headers={"Audit-Id": "a"}):
        assert (await leader.try_acquire(), await standby.try_acquire()) == (True, False)
        assert [each.method for each in proxy.requests[earlier:]] == ["PUT", "GET"]
        assert "could not find the requested resource" in standby.error
        for ask in (leases.find, leases.delete):
            with pytest.raises(KindNotServed):
                await ask("lock")
    with proxy.respond(404, body="404 page not found", headers={"Audit-Id": "a"}, count=1):
        await leader.release()
    assert (await stage.spec())["holderIdentity"] == ""


async def test_release_survives_a_silent_connection_also_in_a_hurry(stage, proxy):
    leader = await stage.leader("a", through=proxy)
    assert proxy.stall().hits
    await leader.release(by=0)
    assert (await stage.spec())["holderIdentity"] == ""


async def test_a_deleted_lease_is_restored_by_its_holder_and_not_seized(stage, skip_ahead):
    await stage.create({}, labels={"team": "a"})
    leader, standby = await stage.leader("leader"), await stage.elector("standby")
    assert not await standby.try_acquire()
    await stage.call("DELETE")
    assert not await standby.try_acquire()
    assert await leader.try_acquire()
    lease = await stage.call("GET")
    assert lease["spec"]["holderIdentity"] == "leader"
    assert lease["metadata"]["labels"] == {"team": "a"}

    await stage.call("DELETE")
    skip_ahead(PATIENT.lease_duration)
    assert await standby.try_acquire()


async def test_missing_rights_are_shown_logged_once_and_survived(stage, sandbox, tmp_path, caplog):
    def kubectl(*args):
        return sandbox.kubectl("-n", stage.namespace, *args)

    class Account:
        kubeconfig = tmp_path / "kubeconfig"

    kubectl("create", "serviceaccount", "operator")
    token = kubectl("create", "token", "operator").strip()
    Account.kubeconfig.write_text(sandbox.kubeconfig.read_text().replace(sandbox.token, token))
    elector = await stage.elector("a", through=Account)
    for _ in range(3):
        assert not await elector.try_acquire()
    assert 'cannot get resource "leases"' in elector.error
    assert sum("Leader election failed" in line for line in caplog.messages) == 1

    acquiring = stage.start(elector.acquire())
    kubectl("create", "role", "elect", "--verb=get,create,update", "--resource=leases")
    account = f"--serviceaccount={stage.namespace}:operator"
    kubectl("create", "rolebinding", "elect", "--role=elect", account)
    await asyncio.wait_for(acquiring, 30)
    assert elector.error is None


async def test_release_gives_up_on_a_silent_server(stage, proxy, caplog, monkeypatch):
    monkeypatch.setattr(election, "_RELEASE_SECONDS", 0.2)
    leader = await stage.leader("a", through=proxy)
    proxy.hang()
    await asyncio.wait_for(leader.release(), 30)
    assert not leader.leading
    assert "Could not release the Lease" in caplog.text


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="renew_deadline < lease_duration"):
        LeaseTimers(lease_duration=10)
    with pytest.raises(ValueError, match="'My_Operator' cannot name a Lease"):
        Elector(None, name="My_Operator", namespace="default")
    with pytest.raises(ValueError, match="not a valid namespace"):
        Elector(None, name="lock", namespace="")


@pytest.fixture
def own_sandbox():
    with Sandbox() as sandbox:
        yield sandbox


async def test_election_against_kube_controller_manager(own_sandbox):
    log = own_sandbox.directory / "kube-controller-manager.log"

    def go_terms():
        return log.read_text().lower().count("successfully acquired lease")

    async def start_go():
        await asyncio.to_thread(
            own_sandbox.start_controller_manager,
            "--leader-elect=true",
            "--leader-elect-resource-name=lock",
            "--leader-elect-resource-namespace=default",
            "--leader-elect-lease-duration=4s",
            "--leader-elect-renew-deadline=3s",
            "--leader-elect-retry-period=200ms",
        )

    async with staged(own_sandbox, "default") as stage:
        # Go takes over from a leader that stops gracefully.
        first = await stage.leader("first")
        await start_go()
        assert go_terms() == 0
        await first.release()
        await eventually(lambda: go_terms() == 1)

        # We take over from a Go leader that crashes, once its whole lease has passed.
        timers = LeaseTimers(lease_duration=4, renew_deadline=3, retry_period=0.2)
        second = await stage.elector("second", timers=timers)
        acquiring = stage.start(second.acquire())
        await stage.renewals(3)
        await asyncio.to_thread(own_sandbox.stop_controller_manager, kill=True)
        last = await stage.spec()
        assert last["holderIdentity"] not in ("first", "second")
        await asyncio.wait_for(acquiring, 30)
        keeping = stage.start(second.keep())
        acquired = datetime.fromisoformat((await stage.spec())["acquireTime"])
        assert (acquired - datetime.fromisoformat(last["renewTime"])).total_seconds() >= 4

        # Go stands by for longer than our lease, and after our crash until we no longer lead.
        await start_go()
        watched = time.monotonic()
        await eventually(lambda: go_terms() > 1 or time.monotonic() > watched + 4.5)
        assert (second.leading, go_terms()) == (True, 1)
        await stop(keeping)
        await eventually(lambda: go_terms() == 2, interval=0.01)
        assert not second.leading
        assert (await stage.spec())["leaseTransitions"] == 3
