"""The same reconciler in every member."""

import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import REGISTRY

from ctrlpy import LeadershipLost, LeaseTimers, Reconciler, SyncReconciler
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.cli.plans import format_plan
from ctrlpy.cli.table import format_report
from ctrlpy.context import write_guard
from ctrlpy.controller.shards import shard_of
from ctrlpy.fleet import Member, current_member
from ctrlpy.manager.manager import runtime_of
from ctrlpy.telemetry import tracing
from ctrlpy.testing import eventually
from tests.fleet.rig import (
    ELECTED,
    PATIENT,
    QUICK,
    SERVING,
    Given,
    ask,
    closed_port_kubeconfig,
    events,
    fetch,
    is_in,
    reaches,
)
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


class Copier(Reconciler[Gadget]):
    concurrency = 1

    def __init__(self):
        # A first-release subclass may use these names.
        self.members = self.cluster = self.fleet = "its own"
        self.calls = []

    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, gadget):
        self.calls.append((current_member(), gadget.name))
        self.log.info("copying")
        await self.client.apply(named(ConfigMap, gadget.name, data=gadget.spec.data), owner=gadget)
        self.events.normal(gadget, "Copied", "done")
        gadget.status.note = current_member()


def writes(site):
    return [each.path for each in site.proxy.requests if each.method != "GET"]


async def noted(client, site, name="a"):
    async def check():
        return (await client.get(Gadget, name, site.namespace)).status.note == site.name

    await eventually(check)


async def test_each_members_objects_are_reconciled_there_and_none_at_home(
    site, client, namespace, operate, caplog, monkeypatch
):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracing, "tracer", lambda: provider.get_tracer("test"))
    caplog.set_level(logging.INFO)
    east, west, copier = site("east"), site("west"), Copier()
    for place in (namespace, east.namespace, west.namespace):
        await client.create(named(Gadget, "a", place))
    operator = await operate(copier, members=Given(east.member(), west.member()), **SERVING)
    await operator.settle()

    assert sorted(copier.calls) == [("east", "a"), ("west", "a")]
    assert copier.members == copier.cluster == copier.fleet == "its own"
    for each in (east, west):
        await noted(client, each)
        await eventually(lambda each=each: events(client, each.namespace, "Copied"))
        assert len(writes(each)) == 3
        assert all(f"/{each.namespace}/" in path for path in writes(each))
    lines = [r.msg for r in caplog.records if str(r.msg).startswith("copying")]
    assert sorted(line["cluster"] for line in lines) == ["east", "west"]
    for name in ("reconcile copier", "PATCH"):
        alike = [span for span in spans.get_finished_spans() if span.name == name]
        assert {span.attributes["ctrlpy.cluster"] for span in alike} == {"east", "west"}
    workers = "controller_runtime_max_concurrent_reconciles"
    assert REGISTRY.get_sample_value(workers, {"controller": "copier"}) == 2
    assert REGISTRY.get_sample_value("ctrlpy_member_cache_objects", {"cluster": "east"}) == 2

    table = format_report(operator.manager.report()).splitlines()
    assert [line.split()[0] for line in table] == ["CLUSTER", "east", "west"]
    explained = await ask(operator, "explain", "gadget/a")
    assert f"Gadget {east.namespace}/a in east, in the controller copier" in explained
    assert "in west" in explained
    assert "in west" not in await ask(operator, "explain", "gadget/a", "--cluster=east")
    assert f"Gadget {west.namespace}/a in west" in await ask(operator, "explain", "configmap/a")


async def test_leaving_is_not_deletion_and_new_credentials_need_no_restart(
    site, client, operate, sandbox
):
    calls, tasks = [], set()

    class Keeper(Copier):
        finalizer = "test.example.com/keep"

        def setup(self, builder):
            builder.task(self.attend)

        async def attend(self, gadget, request_pass):
            tasks.add(current_member())
            try:
                await asyncio.Event().wait()
            finally:
                tasks.remove(current_member())

        async def finalize(self, gadget):
            calls.append("finalize")

        async def missing(self, request):
            calls.append("missing")

    east, members, keeper = site("east"), Given(), Keeper()
    await client.create(named(Gadget, "a", east.namespace))
    operator = await operate(keeper, members=members)
    members.set(east.member())
    await eventually(lambda: tasks == {"east"})

    # The same credentials in other words are no change.
    members.set(east.member(config=east.member().config.replace(b"\n", b"\r\n")))
    await operator.settle()
    assert len(keeper.calls) == 1

    members.set(east.member(config=sandbox.kubeconfig.read_text()))
    east.proxy.refuse()
    await client.create(named(Gadget, "b", east.namespace))
    await noted(client, east, "b")
    await operator.settle()

    members.set()
    await eventually(lambda: not (tasks or is_in("east", "ready")))
    await client.create(named(Gadget, "c", east.namespace))
    await operator.settle()
    assert calls == []
    assert ("east", "c") not in keeper.calls
    assert (await client.get(Gadget, "a", east.namespace)).metadata.finalizers


async def test_one_instance_is_set_up_once_and_its_client_follows_the_caller(
    site, client, namespace, operate
):
    log, seen = [], set()

    class Follower(Reconciler[Gadget]):
        def setup(self, builder):
            log.append("setup")
            self.client = self.client.with_field_manager("chosen")
            self.kept = self.client.live
            builder.every(60, lambda gadget: self.look("every"))
            builder.task(lambda gadget, request_pass: self.look("task"))
            builder.source(lambda enqueue: self.look("source"))
            builder.watches(Secret, lambda secret: self.look("map"))

        @asynccontextmanager
        async def lifespan(self):
            log.append([each.key.namespace for each in await self.client.list(Secret)])
            yield

        async def look(self, caller):
            (gadget,) = await self.kept.list(Gadget)
            seen.add((caller, current_member(), gadget.namespace))

        async def reconcile(self, gadget):
            gadget.status.note = current_member()

    sites = site("east"), site("west")
    await client.create(named(Secret, "s", namespace))
    for each in sites:
        await client.create(named(Gadget, "a", each.namespace, spec={"size": 1}))
        await client.create(named(Secret, "s", each.namespace))
    await operate(Follower(), members=Given(*(each.member() for each in sites)))

    callers = ("every", "task", "source", "map")
    await eventually(lambda: seen == {(c, s.name, s.namespace) for c in callers for s in sites})
    assert log == ["setup", [namespace]]
    gadget = await client.get(Gadget, "a", sites[0].namespace)
    assert "chosen" in [each.manager for each in gadget.metadata.managed_fields]


async def test_a_blocking_reconciler_follows_too_but_a_bare_thread_is_told_why_not(
    site, client, operate
):
    errors = []

    class Blocking(SyncReconciler[Gadget]):
        def reconcile(self, gadget):
            self.client.apply(named(ConfigMap, "c"), owner=gadget)
            with ThreadPoolExecutor(1) as pool:
                errors.append(pool.submit(self.client.list, ConfigMap).exception())
            gadget.status.note = current_member()

    east = site("east")
    await client.create(named(Gadget, "a", east.namespace))
    await operate(Blocking(), members=Given(east.member()))
    await noted(client, east)
    assert any("/configmaps" in path for path in writes(east))
    assert "copy_context" in str(errors[0])


async def test_a_members_trouble_is_its_own_and_is_shown(site, client, namespace, operate):
    well, stuck, closed, bare, locked = map(site, ("well", "stuck", "closed", "bare", "locked"))
    stuck.proxy.hang(method="PATCH")
    stuck.proxy.hang(method="POST")
    closed.proxy.respond(403, path="/gadgets")
    bare.proxy.respond(404, path="/apis/test.example.com")
    locked.proxy.respond(401)
    secret = await client.create(named(Secret, "down", namespace))
    sites = well, stuck, closed, bare, locked
    members = Given(
        *(each.member() for each in sites),
        Member("down", closed_port_kubeconfig(), source=secret),
        Member("bad", "<b>not: [a kubeconfig"),
    )
    await client.create(named(Gadget, "a", stuck.namespace))
    operator = await operate(Copier(), members=members, timers=QUICK, **SERVING)

    expected = {
        "well": "ready",
        "stuck": "slow",
        "closed": "forbidden",
        "bare": "missing-kind",
        "locked": "forbidden",
        "down": "unreachable",
        "bad": "invalid",
    }
    for name, state in expected.items():
        await reaches(name, state)
    await client.create(named(Gadget, "a", well.namespace))
    await noted(client, well)
    assert (await fetch(operator, "health", "/readyz"))[0] == 200
    status = json.loads((await fetch(operator, "debug", "/status"))[1])
    assert {each["name"]: each["state"] for each in status["members"]} == expected
    assert "install the CRD of Gadget" in await ask(operator, "status")
    assert "member down: cannot connect" in (await fetch(operator, "debug", "/"))[1]
    (message,) = await eventually(lambda: events(client, namespace, "MemberUnreachable"))
    assert "member down" in message

    stuck.proxy.heal()
    await operator.settle()
    failing = {each.cluster for each in operator.manager.report() if each.failing}
    assert failing == {"closed", "bare", "locked", "down", "bad"}

    locked.proxy.heal()
    await client.create(named(Gadget, "a", locked.namespace))
    await noted(client, locked)
    await reaches("locked", "ready")
    assert not is_in("locked", "forbidden")


async def test_a_refused_write_shows_on_its_object_and_fails_no_probe(site, client, operate):
    east = site("east")
    refusal = {"kind": "Status", "code": 403, "message": 'cannot create resource "configmaps"'}
    east.proxy.respond(403, body=refusal, method="POST", path="/configmaps")
    east.proxy.respond(403, body=refusal, method="PATCH", path="/configmaps")
    await client.create(named(Gadget, "a", east.namespace))
    operator = await operate(Copier(), members=Given(east.member()), **SERVING)
    assert await eventually(lambda: events(client, east.namespace, "ReconcileFailed"))
    await reaches("east", "forbidden")
    assert REGISTRY.get_sample_value("ctrlpy_member_failing_objects", {"cluster": "east"}) == 1
    assert (await fetch(operator, "health", "/readyz"))[0] == 200


async def test_a_leader_that_cannot_renew_its_lease_writes_to_no_member(
    site, client, namespace, operate, proxy
):
    began, errors = asyncio.Event(), []

    class Stubborn(Reconciler[Gadget]):
        async def reconcile(self, gadget):
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                # The member's connection closes too, so the write alone would not show the guard.
                with pytest.raises(LeadershipLost):
                    write_guard.get()()
                try:
                    await self.client.create(named(ConfigMap, "late", gadget.namespace))
                except Exception as error:
                    errors.append(error)

    east = site("east")
    await client.create(named(Gadget, "a", east.namespace))
    operator = await operate(
        Stubborn(),
        members=Given(east.member()),
        kubeconfig=proxy.kubeconfig,
        leader_elect=True,
        leader_election_namespace=namespace,
        lease_timers=LeaseTimers(lease_duration=3, renew_deadline=2, retry_period=0.1),
    )
    await began.wait()
    proxy.refuse()
    await eventually(lambda: errors)
    with pytest.raises(LeadershipLost):
        await operator.stop()
    assert writes(east) == []


async def test_a_new_leader_sees_the_last_writes_in_a_member(site, client, namespace, operate):
    seen = []

    class Reader(Reconciler[Gadget]):
        async def reconcile(self, gadget):
            seen.append(gadget.spec.size)

    east = site("east")
    gadget = await client.create(named(Gadget, "a", east.namespace))
    options = ELECTED | {"leader_election_namespace": namespace, "timers": PATIENT}
    leader = await operate(Reader(), members=Given(), **options)
    await operate(Reader(), members=Given(east.member()), **options)
    await reaches("east", "ready")
    east.proxy.hold_events()
    await client.patch(gadget, {"spec": {"size": 7}})
    assert seen == []
    await leader.stop()
    assert await eventually(lambda: seen) == [7]


async def test_replicas_share_the_objects_of_all_members(site, client, namespace, operate):
    east, copiers = site("east"), (Copier(), Copier())
    options = ELECTED | {"leader_election_namespace": namespace, "shards": 2, **SERVING}
    replicas = [await operate(c, members=Given(east.member()), **options) for c in copiers]

    async def shards(replica):
        return json.loads((await fetch(replica, "debug", "/status"))[1])["replica"]["shards"]

    async def balanced():
        return sorted([await shards(each) for each in replicas]) == ["0 (of 2)", "1 (of 2)"]

    await eventually(balanced)
    gadgets = [await client.create(named(Gadget, f"g{n}", east.namespace)) for n in range(10)]
    for gadget in gadgets:
        await noted(client, east, gadget.name)
    for copier, replica in zip(copiers, replicas, strict=True):
        shard = int((await shards(replica))[0])
        own = {each.name for each in gadgets if shard_of(each.key, 2, "east") == shard}
        assert {name for _, name in copier.calls} == own

    await replicas[0].stop()
    await eventually(lambda: len(set(copiers[1].calls)) == len(gadgets))


async def test_a_dry_run_plans_for_each_member_and_stores_nothing(site, client, operate):
    east = site("east")
    await client.create(named(Gadget, "a", east.namespace))
    operator = await operate(Copier(), members=Given(east.member()), dry_run=True)
    await operator.settle()
    assert f"+ create ConfigMap {east.namespace}/a in east" in format_plan(operator.manager.plan())
    assert await client.list(ConfigMap, namespace=east.namespace) == []
    assert (await client.get(Gadget, "a", east.namespace)).status.note is None


async def test_no_pass_waits_for_a_member_that_died_during_a_write(site, sandbox, client, operate):
    """It would keep its shard from being handed over, for the objects of every member."""
    go = asyncio.Event()

    class Labeller(Reconciler[ConfigMap]):
        passes = 0

        async def reconcile(self, note):
            self.passes += 1
            await go.wait()
            note.metadata.labels["seen"] = "yes"

    east, labeller = site("east"), Labeller()
    await client.create(named(ConfigMap, "a", east.namespace))
    member = east.member(namespaces=[east.namespace, sandbox.create_namespace()])
    operator = await operate(labeller, members=Given(member), timers=QUICK)
    await eventually(lambda: labeller.passes)
    east.proxy.hold_responses(method="PATCH")
    east.proxy.hold_events(path="/configmaps")
    go.set()
    await eventually(lambda: any(each.method == "PATCH" for each in east.proxy.requests))
    east.proxy.refuse()
    [controller] = runtime_of(operator.manager).fleet.controllers
    await eventually(lambda: not controller.watch.current)
    await eventually(lambda: not controller.running)


async def test_a_pass_that_a_leaving_member_cut_short_delays_no_later_handover(
    site, client, namespace, operate
):
    begun = asyncio.Event()

    class Endless(Reconciler[ConfigMap]):
        async def reconcile(self, note):
            begun.set()
            await asyncio.Event().wait()

    east = site("east")
    await client.create(named(ConfigMap, "a", east.namespace))
    election = {"leader_election_id": "cut", "leader_election_namespace": namespace, **ELECTED}
    operator = await operate(
        Endless(), members=(given := Given(east.member())), shards=1, **election
    )
    await begun.wait()
    [held] = runtime_of(operator.manager).fleet.controllers[0].intake.shards.held.values()
    given.set()
    await eventually(lambda: held.interrupted_at > 0)
    held.interrupted_at -= ELECTED["lease_timers"].lease_duration
    await operator.stop()
    assert not (await client.get(Lease, "cut-shard-1-0", namespace)).spec.holder_identity
