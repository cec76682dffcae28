import pytest

from ctrlpy import Reconciler, TerminalError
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
