import pytest

from ctrlpy import (
    ObjectMeta,
    Result,
    predicates,
)
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted, from_outside
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


def owning(builder):
    builder.owns(ConfigMap)


async def write_everything(self, gadget):
    child = await self.client.apply(named(ConfigMap, "child", data={"k": "v"}), owner=gadget)
    await self.client.patch(child, {"metadata": {"labels": {"patched": "yes"}}})
    gadget.status.note = "done"


@pytest.mark.parametrize("first", ["response", "echo"])
async def test_a_pass_does_not_hear_its_own_writes_but_other_controllers_do(
    first, client, namespace, operate, proxy
):
    writer, listener = Scripted(write_everything, owning), Scripted(name="listener")
    operator = await operate(writer, listener, kubeconfig=proxy.kubeconfig)
    await operator.settle()
    if first == "echo":
        proxy.delay_responses(0.2, method="PATCH")
    else:
        proxy.delay_events(0.3)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: listener.seen and listener.seen[-1].status.note)
    await operator.settle()
    assert writer.passes["g"] == 1


async def test_raising_the_generation_or_deleting_brings_another_pass(client, namespace, operate):
    async def act(self, gadget):
        if self.passes["g"] == 1:
            await self.client.apply(named(ConfigMap, "child"), owner=gadget)
            gadget.spec.size = 1
        elif self.passes["g"] == 2:
            await self.client.delete(named(ConfigMap, "child", namespace))

    reconciler = Scripted(act, owning)
    await operate(reconciler)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"] == 3)


async def test_a_no_op_that_returns_someone_elses_version_swallows_nothing(
    client, namespace, operate
):
    async def act(self, gadget):
        if self.passes["g"] == 1:
            theirs = await from_outside(client.patch(gadget, {"metadata": {"labels": {"b": "2"}}}))
            ours = await self.client.patch(gadget, {"metadata": {"labels": {"a": "1"}}})
            assert ours.metadata.resource_version == theirs.metadata.resource_version

    reconciler = Scripted(act)
    operator = await operate(reconciler)
    await client.create(named(Gadget, "g", namespace, labels={"a": "1"}))
    await operator.settle()
    assert [gadget.metadata.labels for gadget in reconciler.seen][1:] == [{"a": "1", "b": "2"}]
    assert not runtime_of(operator.manager).controllers[0].retries.failing


async def test_a_relist_that_folds_their_write_into_ours_swallows_nothing(
    client, namespace, operate, proxy
):
    async def act(self, gadget):
        if self.passes["g"] == 1:
            proxy.hold_events()
            await from_outside(client.patch(gadget, {"metadata": {"labels": {"b": "2"}}}))
        gadget.status.note = "done"

    reconciler = Scripted(act)
    operator = await operate(reconciler, kubeconfig=proxy.kubeconfig)
    await operator.settle()
    await client.create(named(Gadget, "g", namespace))

    async def saved():
        return (await client.get(Gadget, "g", namespace)).status.note

    await eventually(saved)
    proxy.expire_watches(count=1)
    await eventually(lambda: reconciler.seen[-1].metadata.labels == {"b": "2"})


async def test_a_lagging_watch_causes_no_second_generated_child(client, namespace, operate, proxy):
    async def act(self, gadget):
        if not await self.client.list(ConfigMap, owner=gadget):
            child = ConfigMap(metadata=ObjectMeta(generate_name="child-"))
            await self.client.create(child, owner=gadget)
        return Result(requeue_after=0) if self.passes["g"] < 5 else None

    await client.create(named(Gadget, "g", namespace))
    proxy.delay_events(2)
    reconciler = Scripted(act, owning)
    await operate(reconciler, kubeconfig=proxy.kubeconfig)
    await eventually(lambda: reconciler.passes["g"] >= 5)
    assert len(await client.list(ConfigMap, namespace=namespace)) == 1


async def test_a_filter_on_changes_hides_neither_a_deletion_nor_its_start(
    client, namespace, operate
):
    log = []

    async def finalize(gadget):
        log.append("finalize")

    async def missing(request):
        log.append("missing")

    def setup(builder):
        builder.reconciles(Gadget, when=predicates.labels_changed)

    reconciler = Scripted(setup=setup, finalize=finalize, missing=missing)
    operator = await operate(reconciler)
    gadget = await client.create(named(Gadget, "g", namespace, finalizers=["a.io/f"]))
    await operator.settle()
    await client.patch(gadget, {"spec": {"size": 1}})
    await operator.settle()
    assert reconciler.passes["g"] == 1
    await client.delete(gadget)
    await eventually(lambda: log == ["finalize"])
    await client.patch(gadget, {"metadata": {"finalizers": None}})
    await eventually(lambda: log == ["finalize", "missing"])


async def test_an_echo_that_arrives_by_two_triggers_is_muted_on_both(client, namespace, operate):
    async def act(self, gadget):
        gadget.status.note = str(min(self.passes["g"], 5))

    reconciler = Scripted(act, lambda builder: builder.watches(Gadget, lambda each: [each.key]))
    await client.create(named(Gadget, "g", namespace))
    operator = await operate(reconciler)
    await operator.settle()
    assert reconciler.passes["g"] == 1
