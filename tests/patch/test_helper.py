import pytest

from ctrlpy import (
    Client,
    Config,
    Conflict,
    Invalid,
    NotFound,
    PatchHelper,
    conditions,
    finalizers,
    owners,
)
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.client.client import backend_of
from ctrlpy.codegen import crd_for
from ctrlpy.testing import eventually
from tests.widgets import Gadget, install, named


@pytest.fixture
async def gadget(client, namespace):
    await install(client, Gadget)
    return await client.create(named(Gadget, "g", namespace, finalizers=["a.io/old"]))


async def test_status_goes_in_one_request_and_only_edits_are_sent(recorder, client, gadget):
    recorder.mark()
    helper = PatchHelper(client, gadget)
    gadget.metadata.annotations = {}
    assert not await helper.patch()
    gadget.status.note = "n"
    conditions.mark_true(gadget, "Ready", reason="Fine")
    gadget.spec.size = 2
    assert await helper.patch()
    assert not await helper.patch()
    writes = recorder.writes(namespace=gadget.namespace)
    assert writes == [("patch", "gadgets/status"), ("patch", "gadgets")]
    stored = await client.get(Gadget, *gadget.key)
    assert (stored.spec, stored.status) == (gadget.spec, gadget.status)
    assert stored.metadata.resource_version == gadget.metadata.resource_version


async def test_concurrent_edits_to_finalizers_owners_and_conditions_all_survive(client, gadget):
    copies = {"ours": gadget, "theirs": await client.get(Gadget, *gadget.key)}
    helpers = {side: PatchHelper(client, obj) for side, obj in copies.items()}
    for round_ in "12":
        for side, obj in copies.items():
            owners.add(obj, await client.create(named(ConfigMap, side + round_, obj.namespace)))
            finalizers.add(obj, f"a.io/{side}{round_}")
            conditions.mark_true(obj, side + round_, reason="Fine")
        finalizers.remove(gadget, "a.io/old")
        await helpers["theirs"].patch()
        await helpers["ours"].patch()
    stored, everyone = (
        await client.get(Gadget, *gadget.key),
        {"ours1", "ours2", "theirs1", "theirs2"},
    )
    assert {name.removeprefix("a.io/") for name in stored.metadata.finalizers} == everyone
    assert {owner.name for owner in stored.metadata.owner_references} == everyone
    assert {condition.type for condition in stored.status.conditions} == everyone
    with pytest.raises(Conflict):
        await client.update(gadget)


async def test_a_disputed_condition_is_a_conflict_unless_we_own_it(client, gadget):
    theirs, owning = [await client.get(Gadget, *gadget.key) for _ in range(2)]
    helpers = [PatchHelper(client, obj) for obj in (theirs, gadget)]
    owner_helper = PatchHelper(client, owning, owned_conditions=["Ready"])
    conditions.mark_false(theirs, "Ready", reason="No")
    for obj in (gadget, owning):
        conditions.mark_true(obj, "Ready", reason="Yes")
    await helpers[0].patch()
    with pytest.raises(Conflict, match="condition Ready"):
        await helpers[1].patch()
    await owner_helper.patch()
    assert conditions.is_true(await client.get(Gadget, *gadget.key), "Ready")


async def test_on_request_a_conflict_drops_the_edits(client, gadget):
    helper = PatchHelper(client, gadget, on_conflict="raise")
    await client.patch(gadget, {"spec": {"size": 1}})
    gadget.status.note = "stale"
    for _ in range(2):
        with pytest.raises(Conflict):
            await helper.patch()
    assert (await client.get(Gadget, *gadget.key)).status.note is None


async def test_nothing_lands_on_a_new_object_of_the_same_name(client, gadget):
    helper = PatchHelper(client, gadget)
    await client.delete(await client.patch(gadget, {"metadata": {"finalizers": None}}))
    replacement = await client.create(named(Gadget, *gadget.key))
    gadget.status.note = "for the old one"
    finalizers.add(gadget, "a.io/new")
    with pytest.raises(NotFound):
        await helper.patch()
    assert await client.get(Gadget, *gadget.key) == replacement


async def test_a_refused_status_does_not_keep_the_rest_from_being_saved(client, gadget):
    helper = PatchHelper(client, gadget)
    gadget.status.note, gadget.spec.size = 1, 3
    with pytest.raises(Invalid, match=r"status\.note"):
        await helper.patch()
    assert (await client.get(Gadget, *gadget.key)).spec.size == 3
    gadget.spec.size = "big"
    with pytest.raises(ExceptionGroup) as caught:
        await helper.patch()
    assert [type(error) for error in caught.value.exceptions] == [Invalid, Invalid]


async def test_status_is_saved_after_the_crd_loses_and_gains_its_subresource(
    sandbox, client, namespace
):
    class Shifting(Gadget, kind="Shifting"):
        pass

    crd = await install(client, Shifting)
    obj = await client.create(named(Shifting, "s", namespace))

    async def in_force(note, subresource):
        async with Client.connect(Config.load(kubeconfig=sandbox.kubeconfig)) as fresh:
            stored = await fresh.patch(obj, {"status": {"note": note}}, subresource=subresource)
            resource = await backend_of(fresh).cluster.discovery.resolve(obj.gvk)
        return stored.status.note == note and bool(subresource) == bool(resource.subresources)

    for size, subresource in enumerate([None, "status"], 1):
        crd = crd_for(Shifting)
        if not subresource:
            del crd["spec"]["versions"][0]["subresources"]
        await client.apply(crd)
        await eventually(lambda: in_force(f"probe {size}", subresource))  # noqa: B023
        obj = await client.get(Shifting, *obj.key)
        helper = PatchHelper(client, obj)
        obj.status.note, obj.spec.size = f"saved {size}", size
        await helper.patch()
        stored = await client.get(Shifting, *obj.key)
        assert (stored.status.note, stored.spec.size) == (f"saved {size}", size)
