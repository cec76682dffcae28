import logging

import pytest
from prometheus_client import REGISTRY

from ctrlpy import Forbidden
from ctrlpy.api.core_v1 import ConfigMap, Event, Namespace
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import named


def recording(act):
    return Scripted(act, lambda builder: builder.reconciles(ConfigMap))


async def test_repeats_are_folded_into_one_event(client, namespace, operate):
    async def act(self, config):
        for _ in range(3):
            self.events.warning(config, "Trouble", "the same again")

    config = await client.create(named(ConfigMap, "c", namespace))
    operator = await operate(recording(act))
    await eventually(lambda: client.list(Event, namespace=namespace))
    await client.patch(config, {"data": {"k": "v"}})
    await operator.settle()
    await operator.stop()
    (event,) = await client.list(Event, namespace=namespace)
    assert (event.count, event.type, event.source.component) == (6, "Warning", "scripted")
    assert event.involved_object.uid == config.metadata.uid


async def test_ever_new_messages_cannot_flood_the_server(client, namespace, operate):
    async def act(self, config):
        for number in range(200):
            self.events.normal(config, "Tick", f"number {number} " + "x" * 5000)

    await client.create(named(ConfigMap, "c", namespace))
    await operate(recording(act))

    async def burst():
        assert len(await client.list(Event, namespace=namespace)) == 25

    await eventually(burst)


@pytest.mark.parametrize("fault", ["hang", "forbid"])
async def test_an_event_that_cannot_be_stored_neither_blocks_nor_fails_a_pass(
    fault, client, namespace, operate, proxy
):
    async def act(self, config):
        self.events.normal(config, "Hello", "there")
        config.data["done"] = "yes"

    struck = proxy.hang(path="/events") if fault == "hang" else proxy.respond(403, path="/events")
    await client.create(named(ConfigMap, "c", namespace))
    operator = await operate(recording(act), kubeconfig=proxy.kubeconfig)
    await eventually(lambda: struck.hits)
    await operator.settle()
    assert (await client.get(ConfigMap, "c", namespace)).data == {"done": "yes"}
    assert [state.failing for state in operator.manager.report()] == [False]
    proxy.heal()


async def test_repeats_count_although_the_first_answer_never_came(
    client, namespace, operate, proxy
):
    async def act(self, config):
        self.events.normal(config, "Hello", "again")

    proxy.hold_responses(path="/events", count=1)
    config = await client.create(named(ConfigMap, "c", namespace))
    operator = await operate(recording(act), kubeconfig=proxy.kubeconfig)
    await eventually(lambda: client.list(Event, namespace=namespace))
    await client.patch(config, {"data": {"k": "v"}})
    await operator.settle()
    await operator.stop()
    (event,) = await client.list(Event, namespace=namespace)
    assert event.count == 2


async def test_an_event_in_a_namespace_that_is_ending_is_dropped_without_a_warning(
    client, namespace, operate, caplog
):
    async def act(self, config):
        self.events.normal(config, "Goodbye", "then")

    async def refused():
        try:
            await client.create(named(ConfigMap, "d", namespace), dry_run=True)
        except Forbidden:
            return True
        return False

    def dropped():
        return REGISTRY.get_sample_value("ctrlpy_events_dropped_total")

    await client.create(named(ConfigMap, "c", namespace, finalizers=["example.com/hold"]))
    await client.delete(named(Namespace, namespace))
    await eventually(refused)
    before = dropped()
    with caplog.at_level(logging.WARNING):
        await operate(recording(act))
        await eventually(lambda: dropped() > before)
    assert "cannot record" not in caplog.text
