"""On these CRDs, every write of the status raises the generation."""

from datetime import UTC, datetime
from typing import Annotated

import pytest

from ctrlpy import PatchHelper, Unstructured, conditions
from ctrlpy.model import NoSubresource
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, GadgetStatus, install, named


class Gizmo(Gadget, kind="Gizmo"):
    status: Annotated[GadgetStatus, NoSubresource()] = GadgetStatus()


RawGizmo = Unstructured.of("test.example.com/v1", "Gizmo")


@pytest.fixture
async def gizmo(client, namespace):
    await install(client, Gizmo)
    return await client.create(named(Gizmo, "g", namespace))


def reconciler(act, namespace, kind=Gizmo, **members):
    return Scripted(act, lambda builder: builder.reconciles(kind, namespace=namespace), **members)


async def generations(client, gizmo):
    """The object's own, and the set of those that its status records."""
    stored = await client.get(Gizmo, *gizmo.key)
    recorded = {each.observed_generation for each in (stored.status, *stored.status.conditions)}
    return stored.metadata.generation, recorded - {None}


async def marks(self, obj):
    conditions.mark_true(obj, "Synced", reason="Fine")
    conditions.summarize(obj, of=["Synced"])


async def assigns(self, obj):
    obj.status.observed_generation = obj.metadata.generation


@pytest.mark.parametrize(("act", "kind"), [(marks, Gizmo), (marks, RawGizmo), (assigns, Gizmo)])
async def test_a_recorded_generation_settles_after_one_write(
    act, kind, gizmo, client, namespace, operate
):
    first = await operate(reconciler(act, namespace, kind))
    await first.settle()
    assert await generations(client, gizmo) == (2, {2})
    await first.stop()
    second = await operate(reconciler(act, namespace, kind))
    await second.settle()
    assert await generations(client, gizmo) == (2, {2})
    await client.patch(gizmo, {"spec": {"size": 1}})
    await second.settle()
    assert await generations(client, gizmo) == (4, {4})


async def test_two_controllers_do_not_outdate_each_other(gizmo, client, namespace, operate):
    async def act(self, obj):
        conditions.mark_true(obj, self.name, reason="Fine")

    operator = await operate(*(reconciler(act, namespace, name=name) for name in "AB"))
    await operator.settle()
    assert await generations(client, gizmo) == (3, {3})


async def test_a_time_in_the_status_starts_no_pass_but_a_new_phase_does(
    gizmo, client, namespace, operate
):
    async def act(self, obj):
        phase = "Running" if obj.status.note else "Pending"
        obj.status.note = f"{phase} at {datetime.now(UTC)}"

    scripted = reconciler(act, namespace)
    await (await operate(scripted)).settle()
    assert (await client.get(Gizmo, *gizmo.key)).status.note.startswith("Running")
    assert scripted.passes["g"] == 3


async def test_a_generation_that_is_patched_by_hand_settles(gizmo, client, namespace, operate):
    async def act(self, obj):
        await self.client.patch(obj, {"status": {"observedGeneration": obj.metadata.generation}})

    await (await operate(reconciler(act, namespace))).settle()
    assert await generations(client, gizmo) == (3, {2})


async def test_several_saves_keep_the_record_current(gizmo, client):
    helper = PatchHelper(client, gizmo)
    conditions.mark_true(gizmo, "Ready", reason="Fine")
    await helper.patch()
    assert not conditions.mark_true(gizmo, "Ready", reason="Fine")
    assert not await helper.patch()
    gizmo.status.note = "more"
    await helper.patch()
    assert await generations(client, gizmo) == (3, {3})


@pytest.mark.parametrize("ours", [True, False])
async def test_a_spec_that_no_pass_has_seen_is_not_recorded_as_observed(ours, gizmo, client):
    helper = PatchHelper(client, gizmo)
    conditions.mark_true(gizmo, "Ready", reason="Fine")
    if ours:
        gizmo.spec.size = 1
    else:
        await client.patch(gizmo, {"spec": {"size": 1}})
    await helper.patch()
    assert await generations(client, gizmo) == (2 if ours else 3, {1})
