import asyncio
import inspect
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import pytest

from ctrlpy import (
    Client,
    LeadershipLost,
    LeaseTimers,
    Manager,
    PatchHelper,
    RefManager,
    SetupError,
    SyncClient,
    SyncReconciler,
    conditions,
    finalizers,
)
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, Event, Secret
from ctrlpy.applyset import ApplySet, apply_all, wait_until_served
from ctrlpy.cli.offline import offline_config
from ctrlpy.client.sync import LoopAccess
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually, eventually_gone
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


class Blocking(SyncReconciler[Gadget]):
    passes = 0

    def setup(self, builder):
        builder.owns(ConfigMap)

    def reconcile(self, gadget):
        self.passes += 1
        self.client.apply(named(ConfigMap, gadget.name, labels={"a": "b"}), owner=gadget)
        assert self.client.get(ConfigMap, *gadget.key) == self.client.live.get(
            ConfigMap, *gadget.key
        )
        self.events.normal(gadget, "Synced", "from a thread")
        conditions.mark_true(gadget, "Ready", reason="Synced")


def test_the_blocking_client_has_every_method_of_the_client():
    names = {name for name in dir(Client) if name[0] != "_"} - {"connect", "follow", "api_client"}
    assert names <= set(dir(SyncClient))
    assert not inspect.iscoroutinefunction(SyncClient.get)
    assert inspect.signature(SyncClient.apply) == inspect.signature(Client.apply)


async def test_a_new_object_costs_one_pass_and_two_writes(client, namespace, operate, recorder):
    operator = await operate(reconciler := Blocking())
    await operator.settle(quiet=0.05)
    recorder.mark()
    gadget = await client.create(named(Gadget, "g", namespace))
    await operator.settle()
    assert reconciler.passes == 1
    assert recorder.writes(by=operator) == [("patch", "configmaps"), ("patch", "gadgets/status")]
    assert conditions.is_true(await client.get(Gadget, *gadget.key), "Ready")
    await eventually(lambda: client.list(Event, namespace=namespace, fields="reason=Synced"))


async def test_a_dry_run_plans_its_writes(client, namespace, operate):
    await client.create(named(Gadget, "g", namespace))
    operator = await operate(Blocking(), dry_run=True)
    await operator.settle(quiet=0.05)
    assert [each.kind for each in operator.manager.plan()] == ["ConfigMap", "Gadget"]
    assert await client.list(ConfigMap, namespace=namespace) == []


async def test_helpers_map_functions_and_a_blocking_lifespan_work(client, namespace, operate):
    class Claiming(SyncReconciler[Gadget]):
        @contextmanager
        def lifespan(self):
            database = sqlite3.connect(":memory:")
            self.at_start = self.client.keys(Gadget)
            yield
            database.close()

        def setup(self, builder):
            builder.watches(Secret, lambda secret: self.client.keys(Gadget))

        def reconcile(self, gadget):
            claim = self.client.run(lambda c: RefManager(c, gadget, selector="a").claim(Secret))
            self.claimed = [each.name for each in claim]

    gadget = await client.create(named(Gadget, "g", namespace))
    await (await operate(reconciler := Claiming())).settle(quiet=0.05)
    assert reconciler.at_start == [gadget.key]
    await client.create(named(Secret, "s", namespace, labels={"a": "b"}))
    await eventually(lambda: reconciler.claimed == ["s"])
    with pytest.raises(RuntimeError, match="only in a thread"):
        reconciler.client.keys(Gadget)


async def test_no_pass_runs_beside_a_thread_that_timed_out(client, namespace, operate, caplog):
    release, log = threading.Event(), []

    class Slow(SyncReconciler[Gadget]):
        timeout, finalizer = 0.5, "example.com/slow"

        def reconcile(self, gadget):
            log.append("begin")
            release.wait()
            log.append("end")

        def finalize(self, gadget):
            log.append("finalize")

    gadget = await client.create(named(Gadget, "g", namespace))
    await operate(Slow())
    try:
        await eventually(lambda: log)
        await client.delete(gadget)
        await eventually(lambda: "waiting for a thread" in caplog.text)
    finally:
        release.set()
    await eventually_gone(client, gadget)
    assert log[:3] == ["begin", "end", "finalize"]


async def test_the_lease_guards_a_thread_and_its_own_threads(client, namespace, operate):
    release, refused = threading.Event(), []

    class Late(SyncReconciler[Gadget]):
        def reconcile(self, gadget):
            refused.append("began")
            release.wait()
            self.write()
            with ThreadPoolExecutor() as pool:
                pool.submit(self.write).result()

        def write(self):
            try:
                self.client.create(named(ConfigMap, "late", namespace))
            except LeadershipLost:
                refused.append("write")

    await client.create(named(Gadget, "g", namespace))
    election = {"leader_election_namespace": namespace, "leader_election_id": "lease"}
    timers = LeaseTimers(retry_period=0.1)
    operator = await operate(Late(), leader_elect=True, lease_timers=timers, **election)
    try:
        await eventually(lambda: refused)
        await client.patch(named(Lease, "lease", namespace), {"spec": {"holderIdentity": "rival"}})
        await eventually(lambda: not runtime_of(operator.manager)._replica.elector.leading)
    finally:
        release.set()
    with pytest.raises(LeadershipLost):
        await operator.stop()
    assert refused == ["began", "write", "write"]


def test_an_async_hook_is_refused():
    class Mixed(SyncReconciler[Gadget]):
        async def reconcile(self, gadget):
            pass

    with pytest.raises(SetupError, match="reconcile must be declared with `def`"):
        Manager(Mixed(), config=offline_config())


@pytest.mark.parametrize(
    "slip",
    [
        lambda client, obj: finalizers.hold(client, obj, "a.io/x"),
        lambda client, obj: finalizers.release(client=client, obj=obj, finalizer="a.io/x"),
        lambda client, obj: PatchHelper(client, obj),
        lambda client, obj: RefManager(client, obj, selector="a=b"),
        lambda client, obj: ApplySet(client, "a", namespace="n"),
        lambda client, obj: apply_all(client, [obj], namespace="n"),
        lambda client, obj: wait_until_served(client, obj),
        lambda client, obj: client.run(obj),
    ],
)
def test_an_async_helper_refuses_the_blocking_client_and_names_run(slip):
    Manager(reconciler := Blocking(), config=offline_config())
    gadget = Gadget.from_dict({"metadata": {"name": "g", "uid": "u", "resourceVersion": "1"}})
    with pytest.raises(TypeError, match=r"run\(lambda client: "):
        slip(reconciler.client, gadget)


def test_a_lifespan_without_yield_is_answered_with_the_blocking_form(caplog):
    class Unyielding(Blocking):
        def lifespan(self):
            pass

    Manager(Unyielding(), config=offline_config())
    assert "`@contextmanager def lifespan(self)`" in caplog.text


@pytest.mark.parametrize("explained", [False, True])
async def test_a_blocking_context_shows_the_blocks_failure_to_the_async_one(explained):
    (access := LoopAccess()).open()
    failure, seen = ValueError(), []

    @asynccontextmanager
    async def context():
        try:
            yield
        except ValueError as error:
            seen.append(error)
            if explained:
                raise KeyError from error
            raise

    def block():
        with access.enter(context):
            raise failure

    with pytest.raises(KeyError if explained else ValueError) as raised:
        await asyncio.to_thread(block)
    assert seen == [failure]
    assert (raised.value.__cause__ if explained else raised.value) is failure
