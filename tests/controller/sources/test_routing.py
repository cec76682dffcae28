import asyncio

import pytest

from ctrlpy import MetadataOnly, Request
from ctrlpy.api.core_v1 import Secret
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, GadgetSpec, named

pytestmark = pytest.mark.usefixtures("gadgets")


def by_label(obj):
    return [Request(obj.metadata.labels["for"], obj.namespace)]


async def test_a_map_function_runs_for_the_old_and_the_new_object(client, namespace, operate):
    for name in "abc":
        await client.create(named(Gadget, name, namespace))
    secret = await client.create(named(Secret, "s", namespace, labels={"for": "a"}))
    reconciler = Scripted(setup=lambda b: b.watches(MetadataOnly.of(Secret), by_label))
    operator = await operate(reconciler)
    await operator.settle()
    await client.patch(secret, {"metadata": {"labels": {"for": "b"}}})
    await operator.settle()
    assert reconciler.passes == {"a": 2, "b": 2, "c": 1}


async def test_an_async_map_function_finds_its_keys_through_an_index(client, namespace, operate):
    def secrets(gadget):
        return gadget.spec.data.values()

    async def users(secret):
        return await reconciler.client.keys(Gadget, index=(secrets, secret.name))

    def setup(builder):
        builder.index(Gadget, secrets)
        builder.watches(Secret, users, where=lambda secret: secret.name != "ignored")

    for name, uses in (("a", "s"), ("b", "ignored")):
        await client.create(named(Gadget, name, namespace, spec=GadgetSpec(data={"ref": uses})))
    reconciler = Scripted(setup=setup)
    operator = await operate(reconciler)
    await operator.settle()
    for name in ("s", "ignored"):
        await client.create(named(Secret, name, namespace))
    await operator.settle()
    assert reconciler.passes == {"a": 2, "b": 1}
    with pytest.raises(ValueError, match=r"builder\.index\(Gadget, by_label\)"):
        await reconciler.client.list(Gadget, index=(by_label, "x"))


@pytest.mark.parametrize("role", ["map function", "predicate", "index function"])
async def test_user_code_that_raises_is_logged_and_the_informer_lives(
    role, client, namespace, operate, caplog
):
    def setup(builder):
        if role == "map function":
            builder.watches(Secret, by_label)
        else:
            where = by_label if role == "predicate" else None
            builder.watches(Secret, lambda s: by_label(s) if s.metadata.labels else [], where=where)
        if role == "index function":
            builder.index(Secret, by_label)

    await client.create(named(Gadget, "g", namespace))
    reconciler = Scripted(setup=setup)
    await (await operate(reconciler)).settle()
    await client.create(named(Secret, "unlabelled", namespace))
    await client.create(named(Secret, "labelled", namespace, labels={"for": "g"}))
    await eventually(lambda: reconciler.passes["g"] == 2 and "failed" in caplog.text)
    assert f"{role} failed" in caplog.text
    assert f"{namespace}/unlabelled" in caplog.text


async def test_a_stuck_map_function_holds_up_no_informer(client, namespace, operate):
    async def stuck(gadget):
        await asyncio.Future()

    reconciler = Scripted(setup=lambda builder: builder.watches(Gadget, stuck))
    await (await operate(reconciler)).settle()
    for name in "abcd":
        await client.create(named(Gadget, name, namespace))
    await eventually(lambda: len(reconciler.passes) == 4)
