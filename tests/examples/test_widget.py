from pathlib import Path

from ctrlpy import conditions
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually
from examples.widget import Widget, WidgetReconciler, WidgetSpec
from tests.widgets import named


class Counting(WidgetReconciler):
    name = "widget"
    passes = 0

    async def reconcile(self, widget):
        self.passes += 1
        await super().reconcile(widget)


async def test_a_new_widget_costs_one_pass_and_two_writes_and_a_settled_one_nothing(
    recorder, client, namespace, operate
):
    reconciler = Counting()
    operator = await operate(reconciler)
    await operator.settle()
    await client.create(named(Widget, "a", namespace, spec=WidgetSpec(data={"k": "v"})))
    await operator.settle()
    widget = await client.get(Widget, "a", namespace)
    assert conditions.is_true(widget, "Ready")
    assert widget.status.observed_generation == 1
    assert sorted(recorder.writes(namespace=namespace)) == [
        ("create", "widgets"),
        ("patch", "configmaps"),
        ("patch", "widgets/status"),
    ]
    assert reconciler.passes == 1

    await operator.stop()
    recorder.mark()
    restarted = Counting()
    await (await operate(restarted)).settle()
    assert restarted.passes == 1
    assert {r.verb for r in recorder.requests(namespace=namespace)} <= {"list", "watch"}


async def test_an_edited_or_deleted_config_map_is_repaired(client, namespace, operate):
    await operate(WidgetReconciler(), least_privilege=True)
    widget = await client.create(named(Widget, "a", namespace, spec=WidgetSpec(data={"k": "v"})))

    async def holds(data):
        config = await client.get(ConfigMap, "a", namespace)
        return config if config.data == data else None

    config = await eventually(lambda: holds({"k": "v"}))
    await client.patch(config, {"data": {"k": "edited"}})
    await eventually(lambda: holds({"k": "v"}))
    await client.patch(config, {"data": None})
    await eventually(lambda: holds({"k": "v"}))
    await client.delete(config)
    await eventually(lambda: holds({"k": "v"}))
    await client.patch(widget, {"spec": {"data": {"k": None, "other": "w"}}})
    await eventually(lambda: holds({"other": "w"}))


def test_the_readme_opens_with_this_very_program():
    root = Path(__file__).parents[2]
    assert (root / "examples/widget.py").read_text() in (root / "README.md").read_text()
