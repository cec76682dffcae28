from datetime import UTC, datetime

import pytest
from prometheus_client import REGISTRY

from ctrlpy import Result
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Event
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named


@pytest.fixture
async def gadget(client, namespace):
    await install(client, Gadget)
    return await client.create(named(Gadget, "g", namespace))


def deployment(value):
    container = {"name": "app", "image": "i", "env": [{"name": "AT", "value": value}]}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    return Deployment.from_dict({"metadata": {"name": "d"}, "spec": spec})


async def report_status(client, namespace):
    """As the Deployment controller would. It sets off the second pass."""
    child = await eventually(lambda: client.find(Deployment, "d", namespace))
    await client.patch(child, {"status": {"replicas": 1}}, subresource="status")


async def alarms(client, namespace):
    return await client.list(Event, namespace=namespace, fields="reason=HotLoop")


async def test_a_timestamp_in_a_child_is_named_once_and_slowed_until_the_spec_changes(
    client, gadget, operate, caplog
):
    async def act(self, gadget):
        await self.client.apply(deployment(datetime.now(UTC).isoformat()), owner=gadget)

    reconciler = Scripted(act, lambda builder: builder.owns(Deployment), name="stamper")
    operator = await operate(reconciler)
    await report_status(client, gadget.namespace)
    (event,) = await eventually(lambda: alarms(client, gadget.namespace))
    field = "spec.template.spec.containers[name=app].env[name=AT].value"
    assert f"{field} of Deployment {gadget.namespace}/d, with a new value" in event.message
    labels = {"controller": "stamper", "kind": "Deployment", "field": field, "field_manager": ""}
    assert REGISTRY.get_sample_value("ctrlpy_hot_loops_total", labels) == 1

    controller = runtime_of(operator.manager).controllers[0]
    await eventually(lambda: (controller.queue.due_in(gadget.key) or 0) > 1)
    assert caplog.text.count("hot loop") == 1
    assert controller.hot_loops.wait(gadget.key, 1) > 0
    assert controller.hot_loops.wait(gadget.key, 2) == 0


async def test_a_counter_in_a_child_that_feeds_on_its_own_echo_is_found(client, gadget, operate):
    async def act(self, gadget):
        await self.client.apply(deployment(f"run {self.passes['g']}"), owner=gadget)

    await operate(Scripted(act, lambda builder: builder.owns(Deployment)))
    await report_status(client, gadget.namespace)
    (event,) = await eventually(lambda: alarms(client, gadget.namespace))
    assert "env[name=AT].value" in event.message


async def test_a_fight_names_the_field_and_the_other_side(client, gadget, operate):
    def fighter(colour):
        async def act(self, gadget):
            config = named(ConfigMap, "c", gadget.namespace, data={"colour": colour, colour: "own"})
            await self.client.apply(config)

        return Scripted(act, lambda b: b.watches(ConfigMap, lambda _: [gadget.key]), name=colour)

    await operate(fighter("red"), fighter("blue"))

    async def both_sides():
        found = {e.source.component: e.message for e in await alarms(client, gadget.namespace)}
        return found if len(found) == 2 else None

    messages = await eventually(both_sides)
    for side, rival in (("red", "blue"), ("blue", "red")):
        assert messages[side] == (
            f"passes keep writing data.colour of ConfigMap {gadget.namespace}/c, "
            f"which the field manager '{rival}' keeps reverting"
        )


async def test_two_controllers_that_wake_each_other_with_times_are_found(client, gadget, operate):
    async def act(self, gadget):
        gadget.metadata.annotations[self.name] = datetime.now(UTC).isoformat()

    await operate(Scripted(act, name="ping"), Scripted(act, name="pong"))
    event, *_ = await eventually(lambda: alarms(client, gadget.namespace))
    assert f"metadata.annotations.{event.source.component} of Gadget" in event.message


async def test_honest_fast_progress_raises_no_alarm(client, gadget, operate, caplog):
    async def act(self, gadget):
        await self.client.apply(deployment(str(gadget.spec.size)), owner=gadget)
        gadget.metadata.annotations["synced"] = datetime.now(UTC).isoformat()
        done = int(gadget.status.note or 0)
        gadget.status.note = str(min(done + 1, 30))
        gadget.status.observed_generation = gadget.metadata.generation
        return Result(requeue_after=0) if done < 30 else None

    reconciler = Scripted(act, lambda builder: builder.owns(Deployment))
    operator = await operate(reconciler)
    await eventually(lambda: reconciler.passes["g"] > 30)
    for size in range(1, 31):
        await client.patch(gadget, {"spec": {"size": size}})
        await eventually(lambda size=size: reconciler.seen[-1].spec.size == size, interval=0.005)
    await operator.settle()
    assert "hot loop" not in caplog.text
