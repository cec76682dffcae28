import pytest

from ctrlpy import Invalid, KindNotServed, finalizers
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually
from tests.widgets import Gadget, install, named, uninstall


def test_edits_report_whether_they_changed_anything():
    obj = ConfigMap()
    assert not finalizers.remove(obj, "a.io/x")
    assert "metadata" not in obj.to_dict()
    assert finalizers.add(obj, "a.io/x") and finalizers.add(obj, "b.io/x")
    assert not finalizers.add(obj, "a.io/x")
    obj.metadata.finalizers.append("a.io/x")
    assert finalizers.remove(obj, "a.io/x")
    assert not finalizers.has(obj, "a.io/x")
    assert obj.to_dict()["metadata"] == {"finalizers": ["b.io/x"]}


async def test_holding_and_releasing_keep_what_others_added_meanwhile(client, namespace):
    stale = await client.create(named(ConfigMap, "used", namespace))
    await client.patch(stale, {"metadata": {"finalizers": ["b.io/x"]}})
    assert await finalizers.hold(client, stale, "a.io/x")
    held = await client.get(ConfigMap, *stale.key)
    assert sorted(held.metadata.finalizers) == ["a.io/x", "b.io/x"]
    await finalizers.release(client, held, "a.io/x")
    assert (await client.get(ConfigMap, *stale.key)).metadata.finalizers == ["b.io/x"]


async def test_an_object_that_is_going_or_gone_takes_no_new_hold(client, namespace):
    created = await client.create(named(ConfigMap, "used", namespace, finalizers=["a.io/x"]))
    await client.delete(created)
    going = await client.get(ConfigMap, *created.key)
    assert await finalizers.hold(client, going, "a.io/x")
    assert not await finalizers.hold(client, going, "b.io/x")
    read_before_the_deletion = created.model_copy(deep=True)
    assert not await finalizers.hold(client, read_before_the_deletion, "b.io/x")
    await finalizers.release(client, going, "a.io/x")
    assert await client.find(ConfigMap, *created.key) is None
    assert not await finalizers.hold(client, created.model_copy(deep=True), "b.io/x")
    await finalizers.release(client, created, "a.io/x")


async def test_a_hold_that_failed_does_not_pass_for_saved_on_a_second_try(client, namespace):
    config = await client.create(named(ConfigMap, "used", namespace))
    for _ in range(2):
        with pytest.raises(Invalid):
            await finalizers.hold(client, config, "no-domain")
    assert await finalizers.hold(client, config, "a.io/x")
    assert (await client.get(ConfigMap, *config.key)).metadata.finalizers == ["a.io/x"]


async def test_a_kind_that_is_not_served_does_not_pass_for_a_released_object(client, namespace):
    class Trinket(Gadget, group="finalizers.example.com", version="v1"):
        pass

    crd = await install(client, Trinket)
    trinket = await client.create(named(Trinket, "t", namespace))
    finalizers.add(trinket, "a.io/x")
    await uninstall(client, crd)

    async def refused():
        try:
            await finalizers.release(client, trinket.model_copy(deep=True), "a.io/x")
        except KindNotServed:
            return True
        return False

    await eventually(refused)
    with pytest.raises(KindNotServed):
        await finalizers.hold(client, trinket, "b.io/x")
