import asyncio
import time
from datetime import timedelta

import pytest

from ctrlpy import (
    PatchHelper,
    Request,
    Result,
    TerminalError,
    conditions,
    finalizers,
    predicates,
)
from ctrlpy.api.core_v1 import Event
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted, from_outside
from tests.widgets import Gadget, GadgetSpec, absent, named

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_a_finalizer_is_stored_before_the_work_and_removed_when_it_is_undone(
    client, namespace, operate
):
    log, results = [], [None, Result(requeue_after=timedelta(0)), RuntimeError("not yet")]

    async def act(self, gadget):
        log.append((await client.get(Gadget, *gadget.key)).metadata.finalizers)

    async def finalize(gadget):
        log.append("finalize")
        gadget.status.note = f"{len(results)} to go"
        if isinstance(result := results.pop(), Exception):
            raise result
        return result

    async def missing(request):
        log.append(request)

    await operate(Scripted(act, finalizer="a.io/f", finalize=finalize, missing=missing))
    gadget = await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: log)
    await client.delete(gadget)
    await eventually(lambda: gadget.key in log)
    assert log[:5] == [["a.io/f"], "finalize", "finalize", "finalize", gadget.key]
    assert await absent(client, Gadget, *gadget.key)


async def test_finalize_is_not_called_for_an_object_that_only_others_hold(
    client, namespace, operate
):
    async def finalize(gadget):
        raise AssertionError

    await client.delete(await client.create(named(Gadget, "g", namespace, finalizers=["b.io/f"])))
    operator = await operate(Scripted(finalizer="a.io/f", finalize=finalize))
    await operator.settle()
    assert [state.failing for state in operator.manager.report()] == [False]


async def test_an_object_that_is_not_accepted_gets_no_write(recorder, client, namespace, operate):
    async def accepts(gadget):
        gadget.status.note = "edited"
        return False

    await client.create(named(Gadget, "g", namespace))
    recorder.mark()
    reconciler = Scripted(finalizer="a.io/f", accepts=accepts, finalize=accepts)
    await (await operate(reconciler)).settle()
    assert (reconciler.passes, recorder.writes(namespace=namespace)) == ({}, [])


async def test_a_failing_pass_that_writes_the_time_backs_off_yet_an_edit_runs_at_once(
    client, namespace, operate
):
    async def act(self, gadget):
        conditions.mark_false(gadget, "Ready", reason="Broken", message=str(time.time()))
        raise RuntimeError("always")

    reconciler = Scripted(act)
    operator = await operate(reconciler)
    queue = runtime_of(operator.manager).controllers[0].queue
    gadget = await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"] >= 3)
    # Stands for the many failures that it takes to reach a backoff of minutes.
    queue._failures[gadget.key] += 20
    await eventually(lambda: (queue.due_in(gadget.key) or 0) > 100)
    await operator.settle()
    assert reconciler.passes["g"] == queue.failures(gadget.key) - 20
    assert conditions.is_false(await client.get(Gadget, *gadget.key), "Ready")
    await client.patch(gadget, {"spec": {"size": 1}})
    await eventually(lambda: reconciler.seen[-1].spec.size == 1)


async def test_a_terminal_error_is_saved_and_waits_for_a_change(client, namespace, operate):
    async def act(self, gadget):
        gadget.status.note = f"size {gadget.spec.size}"
        if not gadget.spec.size:
            raise TerminalError("size must be set")

    reconciler = Scripted(act)
    operator = await operate(reconciler)
    gadget = await client.create(named(Gadget, "g", namespace))
    await operator.settle()
    assert [state.summary for state in operator.manager.report()] == ["Failed: size must be set"]
    assert (await client.get(Gadget, *gadget.key)).status.note == "size 0"
    await client.patch(gadget, {"spec": {"size": 1}})
    await operator.settle()
    assert (reconciler.passes["g"], operator.manager.report()[0].failing) == (2, False)


async def test_a_pass_that_hangs_or_awaits_a_cancelled_task_is_retried(client, namespace, operate):
    async def act(self, gadget):
        future = asyncio.Future()
        if self.passes["g"] == 1:
            gadget.status.note = "before the timeout"
            await future
        if self.passes["g"] == 2:
            future.cancel()
            await future

    reconciler = Scripted(act, timeout=0.2, concurrency=1)
    await operate(reconciler)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"] == 3)
    assert reconciler.seen[-1].status.note == "before the timeout"


async def test_a_save_in_mid_pass_is_neither_repeated_nor_in_conflict_with_the_last(
    recorder, client, namespace, operate
):
    async def act(self, gadget):
        conditions.mark_unknown(gadget, "Ready", reason="Working")
        await PatchHelper(self.client, gadget).patch()
        conditions.mark_true(gadget, "Ready", reason="Done")

    await client.create(named(Gadget, "g", namespace))
    recorder.mark()
    await (await operate(Scripted(act))).settle()
    assert conditions.is_true(await client.get(Gadget, "g", namespace), "Ready")
    assert recorder.writes(namespace=namespace) == [("patch", "gadgets/status")] * 2


@pytest.mark.parametrize(("on_conflict", "note"), [("merge", "pass 1"), ("rerun", "pass 2")])
async def test_an_edit_during_a_pass_survives_it(on_conflict, note, client, namespace, operate):
    async def act(self, gadget):
        if self.passes["g"] == 1:
            await from_outside(rival(gadget))
        gadget.status.note = gadget.status.note or f"pass {self.passes['g']}"
        finalizers.add(gadget, "a.io/ours")

    async def rival(gadget):
        await client.patch(gadget, {"metadata": {"finalizers": ["a.io/theirs"]}})

    def setup(builder):
        builder.reconciles(Gadget, when=predicates.generation_changed)

    await client.create(named(Gadget, "g", namespace))
    await operate(Scripted(act, setup, on_conflict=on_conflict))

    async def saved():
        stored = await client.get(Gadget, "g", namespace)
        assert stored.metadata.finalizers == ["a.io/theirs", "a.io/ours"]
        assert stored.status.note == note

    await eventually(saved)


async def test_an_object_that_does_not_fit_harms_no_other_and_recovers(client, namespace, operate):
    class StrictSpec(GadgetSpec):
        data: dict[str, int] = {}

    class Strict(Gadget):
        spec: StrictSpec = StrictSpec()

    gone = []

    async def missing(request):
        gone.append(request)

    bad = await client.create(named(Gadget, "bad", namespace, spec=GadgetSpec(data={"n": "x"})))
    await client.create(named(Gadget, "good", namespace))
    reconciler = Scripted(setup=lambda builder: builder.reconciles(Strict), missing=missing)
    await operate(reconciler)
    (event,) = await eventually(lambda: client.list(Event, namespace=namespace))
    assert (event.type, event.involved_object.name) == ("Warning", "bad")
    assert "spec.data.n" in event.message
    await eventually(lambda: reconciler.passes == {"good": 1})
    await client.patch(bad, {"spec": {"data": {"n": "1"}}})
    await eventually(lambda: reconciler.passes["bad"])
    assert gone == []


async def test_leaving_a_selector_is_not_a_deletion(client, namespace, operate):
    gone = []

    async def missing(request):
        gone.append(request.name)

    reconciler = Scripted(setup=lambda b: b.reconciles(Gadget, labels="x"), missing=missing)
    operator = await operate(reconciler)
    left, deleted = [
        await client.create(named(Gadget, n, namespace, labels={"x": ""})) for n in "ab"
    ]
    await operator.settle()
    await client.patch(left, {"metadata": {"labels": None}})
    await client.delete(deleted)
    await operator.settle()
    assert (gone, reconciler.passes) == (["b"], {"a": 1, "b": 1})


async def test_resync_and_outside_events_start_passes(client, namespace, operate):
    async def source(enqueue):
        await eventually(lambda: fed.passes["g"])
        enqueue(Request("g", namespace))

    await client.create(named(Gadget, "g", namespace))
    fed, timed = Scripted(setup=lambda b: b.source(source), name="fed"), Scripted(resync=0.05)
    await operate(fed, timed)
    await eventually(lambda: fed.passes["g"] == 2 and timed.passes["g"] > 3)


async def test_hot_objects_do_not_starve_the_first_list(client, namespace, operate):
    async def act(self, gadget):
        return Result(requeue_after=0) if gadget.name in ("g0", "g1", "g2") else None

    for start in range(0, 503, 50):
        names = range(start, min(start + 50, 503))
        await asyncio.gather(*(client.create(named(Gadget, f"g{n}", namespace)) for n in names))
    reconciler = Scripted(act, concurrency=2)
    await operate(reconciler)
    await eventually(lambda: len(reconciler.passes) == 503, timeout=60)
    assert reconciler.passes["g0"] > 1


async def test_none_for_owned_conditions_means_that_none_is_owned(client, namespace, operate):
    async def act(self, gadget):
        if self.passes["g"] == 1:
            theirs = {"status": {"note": "theirs"}}
            await from_outside(client.patch(gadget, theirs, subresource="status"))
        conditions.mark_true(gadget, "Ready", reason=f"Pass{self.passes['g']}")

    await client.create(named(Gadget, "g", namespace))
    reconciler = Scripted(act, owned_conditions=None)
    await (await operate(reconciler)).settle()
    assert conditions.get(reconciler.seen[1], "Ready").reason == "Pass1"


async def test_a_save_in_mid_pass_owns_the_reconcilers_conditions(client, namespace, operate):
    async def act(self, gadget):
        theirs = {"type": "Ready", "status": "False", "reason": "Theirs", "message": ""}
        patch = {"status": {"conditions": [theirs]}}
        await from_outside(client.patch(gadget, patch, subresource="status"))
        conditions.mark_true(gadget, "Ready", reason="Ours")
        await PatchHelper(self.client, gadget).patch()

    operator = await operate(Scripted(act, owned_conditions=["Ready"]), manual=True)
    await operator.reconcile(await client.create(named(Gadget, "g", namespace)))
    assert conditions.is_true(await client.get(Gadget, "g", namespace), "Ready")


async def test_a_conflict_in_mid_pass_reruns_it_quietly(client, namespace, operate, caplog):
    async def act(self, gadget):
        if self.passes["g"] == 1:
            await from_outside(client.patch(gadget, {"metadata": {"labels": {"a": "1"}}}))
        gadget.status.note = f"pass {self.passes['g']}"
        await PatchHelper(self.client, gadget).patch()
        saved.append(gadget.status.note)

    saved = []
    await operate(Scripted(act, on_conflict="rerun"))
    await client.create(named(Gadget, "g", namespace))
    assert (await eventually(lambda: saved))[0] == "pass 2"
    assert "pass failed" not in caplog.text


async def clean_up_nothing(gadget):
    pass


async def test_edits_are_saved_under_the_field_manager_that_setup_chose(client, namespace, operate):
    def setup(builder):
        reconciler.client = reconciler.client.with_field_manager("chosen")

    reconciler = Scripted(setup=setup, finalizer="example.com/new", finalize=clean_up_nothing)
    # The server tracks managers only of an object that was created with some field.
    gadget = await client.create(named(Gadget, "g", namespace, labels={"a": "b"}))
    await (await operate(reconciler)).settle()
    entries = (await client.get(Gadget, *gadget.key)).metadata.managed_fields
    assert {each.manager for each in entries} == {"test", "chosen"}


async def test_the_finalizer_can_be_limited_to_some_objects(client, namespace, operate):
    own = "example.com/new"
    before = {"wanted": [], "spared": [], "held": [own], "renamed": ["example.com/old"]}
    for name, held in before.items():
        await client.create(named(Gadget, name, namespace, finalizers=held))
    reconciler = Scripted(
        setup=lambda builder: builder.adds_finalizer(where=lambda obj: obj.name == "wanted"),
        finalizer=own,
        finalize=clean_up_nothing,
        former_finalizers=before["renamed"],
    )
    await (await operate(reconciler)).settle()
    found = await client.list(Gadget, namespace=namespace)
    assert [each.name for each in found if own not in each.metadata.finalizers] == ["spared"]
    assert reconciler.passes.keys() == before.keys()


@pytest.mark.parametrize("own", ["example.com/new", None])
async def test_former_finalizers_are_retired(own, client, namespace, operate):
    finalized = []

    async def finalize(gadget):
        finalized.append(gadget.name)

    held = ["kopf.zalando.org/marker", "example.com/theirs"]
    live, going = [await client.create(named(Gadget, n, namespace, finalizers=held)) for n in "ab"]
    await client.delete(going)
    reconciler = Scripted(finalizer=own, former_finalizers=held[:1], finalize=finalize)
    operator = await operate(reconciler)
    await operator.settle()
    assert (await client.get(Gadget, *live.key)).metadata.finalizers == [
        held[1],
        *filter(None, [own]),
    ]
    assert (await client.get(Gadget, *going.key)).metadata.finalizers == held[1:]
    assert set(finalized) == {"b"}
    assert "Being deleted, held by example.com/theirs;" in operator.manager.report()[1].summary
