import pytest

from ctrlpy import (
    Reconciler,
    RetryError,
    TerminalError,
)
from ctrlpy.api.core_v1 import Event
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted, from_outside
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_the_status_of_a_terminal_failure_in_a_task_group_is_not_lost(
    client, namespace, operate
):
    async def act(self, gadget):
        gadget.status.note = "broken"
        if self.passes["g"] == 1:
            await from_outside(client.patch(gadget, {"metadata": {"labels": {"a": "1"}}}))
        raise ExceptionGroup("tasks", [TerminalError("broken")])

    async def noted():
        return (await client.get(Gadget, "g", namespace)).status.note

    def setup(builder):
        builder.reconciles(Gadget, when=lambda old, new: False)

    await operate(Scripted(act, setup, on_conflict="rerun"))
    await client.create(named(Gadget, "g", namespace))
    await eventually(noted)


async def test_an_expected_failure_is_retried_without_a_traceback(
    client, namespace, operate, caplog
):
    async def act(self, gadget):
        if self.passes["g"] < 3:
            raise RetryError("the database is starting")

    reconciler = Scripted(act)
    await operate(reconciler)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"] == 3)
    failures = [record for record in caplog.records if "pass failed" in record.getMessage()]
    assert [each.msg["error"] for each in failures] == ["the database is starting"] * 2
    assert not any(each.exc_info for each in failures)


async def test_edits_that_are_dropped_for_ever_are_reported(client, namespace, operate):
    async def act(self, gadget):
        await self.client.patch(gadget, {"metadata": {"labels": {"n": str(self.passes["g"])}}})
        gadget.status.note = "never saved"

    operator = await operate(Scripted(act, on_conflict="rerun"))
    await client.create(named(Gadget, "g", namespace))
    (state,) = await eventually(lambda: [s for s in operator.manager.report() if s.failing])
    assert "edit it in place instead" in state.summary


async def test_a_failing_pass_shows_in_one_event_that_quotes_no_stray_text(
    client, namespace, operate
):
    async def act(self, gadget):
        if gadget.name == "warned":
            self.events.warning(gadget, "Mine", "said already")
        raise KeyError("hunter2") if gadget.name == "bug" else TerminalError("fix spec.size")

    operator = await operate(Scripted(act), least_privilege=True)
    for name in ("bug", "terminal", "warned"):
        await client.create(named(Gadget, name, namespace))
    await operator.settle(quiet=0.05)
    await operator.stop()
    events = await client.list(Event, namespace=namespace)
    assert [(each.involved_object.name, each.reason, each.message) for each in events] == [
        ("bug", "ReconcileFailed", "KeyError; see the operator's log"),
        ("terminal", "ReconcileFailed", "fix spec.size"),
        ("warned", "Mine", "said already"),
    ]


async def test_a_failing_reconciler_of_events_makes_no_more_of_them(client, namespace, operate):
    class Exporter(Reconciler[Event]):
        async def reconcile(self, event):
            raise TerminalError("the sink is down")

    await client.create(named(Event, "seed", namespace, involved_object={"namespace": namespace}))
    operator = await operate(Exporter())
    await operator.settle(quiet=0.05)
    await operator.stop()
    assert [each.name for each in await client.list(Event, namespace=namespace)] == ["seed"]
