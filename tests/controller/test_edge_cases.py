import pytest

from ctrlpy import PatchHelper, Reconciler, RetryError, TerminalError, conditions
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted, from_outside
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_an_echo_that_arrives_by_two_triggers_is_muted_on_both(client, namespace, operate):
    async def act(self, gadget):
        gadget.status.note = str(min(self.passes["g"], 5))

    reconciler = Scripted(act, lambda builder: builder.watches(Gadget, lambda each: [each.key]))
    await client.create(named(Gadget, "g", namespace))
    operator = await operate(reconciler)
    await operator.settle()
    assert reconciler.passes["g"] == 1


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


def test_a_chosen_name_survives_a_mixin():
    class Mixin:
        pass

    class Naming:
        name = "mixed-in"

    class Base(Reconciler[Gadget]):
        name = "chosen"

    class Child(Mixin, Base):
        pass

    class Other(Naming, Reconciler[Gadget]):
        pass

    assert (Child.name, Other.name) == ("chosen", "mixed-in")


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
