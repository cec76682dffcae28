"""Objects are stored under a lax CRD, and the operator then runs with tighter models."""

from typing import Annotated, Literal

import pytest
from pydantic import Field, field_validator

from ctrlpy import ApiError, Forbidden, Model, PatchHelper, Reconciler, Resource, Unstructured
from ctrlpy.api.core_v1 import Event
from ctrlpy.codegen import schemaless_crd_for
from ctrlpy.testing import eventually
from ctrlpy.webhook import ConversionWebhook, Denied, MutatingWebhook, ValidatingWebhook
from tests.controller.scripted import from_outside
from tests.widgets import absent, install, named, uninstall

FINALIZER = "example.com/disk"
GOOD = {"size": 1, "tier": "fast", "zone": "east"}
OUT_OF_BOUNDS = {"bound": {"size": 500}, "choice": {"tier": "slow"}, "validator": {"zone": "West"}}
MISTYPED = {"type": {"size": "big"}, "required": {"size": None}}


class DiskSpec(Model):
    size: Annotated[int, Field(le=100)]
    tier: Literal["fast"] = "fast"
    zone: str = ""

    @field_validator("zone")
    @classmethod
    def lower(cls, zone):
        if not zone.islower():
            raise ValueError("write it in lower case")
        return zone


class Disk(Resource, group="test.example.com", version="v1"):
    spec: DiskSpec


RawDisk = Unstructured.of("test.example.com/v1", "Disk")


async def store(client, namespace, faults, **metadata):
    await install(client, crd=schemaless_crd_for(Disk))
    disks = {}
    for name, fault in faults.items():
        spec = {key: value for key, value in (GOOD | fault).items() if value is not None}
        head = {"name": name, "namespace": namespace, "finalizers": [FINALIZER], **metadata}
        disks[name] = await client.create(RawDisk.from_dict({"metadata": head, "spec": spec}))
    return disks


class Rules(ValidatingWebhook[Disk]):
    operations = ("CREATE", "UPDATE", "DELETE")
    reviews_finalizer_removal = True

    async def validate(self, disk, request):
        if "forbidden" in disk.metadata.labels:
            raise Denied("not that label")
        if request.old and disk.spec.size > request.old.spec.size:
            raise Denied("a disk cannot grow")
        if request.old:
            request.warn({"fast": "it was fast"}[request.old.spec.tier])


class Mark(MutatingWebhook[Disk]):
    async def mutate(self, disk, request):
        disk.metadata.annotations["seen"] = "yes"


async def test_a_stored_misfit_can_be_labelled_mended_and_deleted_but_not_made_worse(
    operate, client, namespace
):
    faults = OUT_OF_BOUNDS | MISTYPED
    disks = await store(client, namespace, faults)
    doomed = await store(client, namespace, {f"{name}-2": each for name, each in faults.items()})
    await operate(Rules(), Mark())
    for disk in disks.values():
        labelled = await client.patch(disk, {"metadata": {"labels": {"a": "b"}}})
        assert (labelled["spec"], labelled.metadata.annotations) == (disk["spec"], {"seen": "yes"})
        with pytest.raises(Forbidden, match="not that label"):
            await client.patch(disk, {"metadata": {"labels": {"forbidden": ""}}})
        with pytest.raises(ApiError, match=r"does not fit Disk: spec\.size"):
            await client.patch(disk, {"spec": {"size": 501}})
    with pytest.raises(Forbidden, match="cannot grow"):
        await client.patch(disks["choice"], {"spec": GOOD | {"size": 2}})
    for disk in disks.values():
        assert (await client.patch(disk, {"spec": GOOD}))["spec"] == GOOD
    for disk in doomed.values():
        await client.delete(disk)
        await client.patch(disk, {"metadata": {"finalizers": None}})
        assert await absent(client, RawDisk, *disk.key)


async def test_a_misfit_is_finalized_where_the_types_allow_and_never_reconciled(
    operate, client, namespace
):
    finalized, reconciled = {}, []

    class Disks(Reconciler[Disk]):
        finalizer = FINALIZER

        def setup(self, builder):
            builder.reconciles(Disk, namespace=namespace, where=lambda d: d.name != "foreign")

        async def reconcile(self, disk):
            reconciled.append(disk.name)

        async def finalize(self, disk):
            await from_outside(client.patch(disk, {"metadata": {"labels": {"a": "b"}}}))
            finalized[disk.name] = disk.spec.to_dict()

    faults = OUT_OF_BOUNDS | {"type": MISTYPED["type"], "foreign": {"size": 500}}
    # A large object's snapshot is decoded late, by a path of its own.
    disks = await store(client, namespace, faults, annotations={"padding": "x" * 3000})
    operator = await operate(Disks())
    await operator.settle()
    for disk in disks.values():
        await client.delete(disk)

    async def left():
        return {key.name for key in await client.keys(RawDisk, namespace=namespace)}

    async def told():
        assert await left() == {"type", "foreign"}
        events = await client.list(Event, namespace=namespace)
        assert {each.involved_object.name for each in events} == faults.keys() - {"foreign"}
        assert any(f"remove the finalizer {FINALIZER}" in each.message for each in events)

    await eventually(told)
    assert finalized == {name: GOOD | fault for name, fault in OUT_OF_BOUNDS.items()}
    await client.patch(disks["type"], {"spec": GOOD})
    await eventually(lambda: absent(client, RawDisk, "type", namespace))
    assert (finalized["type"], reconciled) == (GOOD, [])


async def test_edits_are_saved_on_an_object_that_has_stopped_fitting(client, namespace):
    raw = (await store(client, namespace, {"a": {}}))["a"]
    disk = await client.get(Disk, *raw.key)
    helper = PatchHelper(client, disk)
    await client.patch(raw, {"spec": {"size": "big"}})
    disk.metadata.finalizers.clear()
    await helper.patch()
    stored = await client.get(RawDisk, *raw.key)
    assert (stored.metadata.finalizers, stored["spec"]["size"]) == ([], "big")


async def test_a_misfit_is_converted_to_a_version_that_it_does_not_fit_either(
    operate, client, namespace
):
    class TapeV1(Resource, group="test.example.com", version="v1", kind="Tape"):
        spec: DiskSpec

    class Length(Model):
        metres: Annotated[int, Field(le=10)]
        zone: str = ""

    class TapeV2(TapeV1, version="v2"):
        spec: Length

    class Tapes(ConversionWebhook[TapeV1 | TapeV2]):
        async def convert(self, tape, to):
            return TapeV2(spec=Length(metres=tape.spec.size, zone=tape.spec.zone))

    old, new = (Unstructured.of(f"test.example.com/{v}", "Tape") for v in ("v1", "v2"))
    crd = await install(client, crd=schemaless_crd_for(TapeV1, TapeV2))
    specs = {"a": {"size": 500}, "b": {"size": 50}, "c": {"zone": "West"}, "d": {"size": "big"}}
    for name, fault in specs.items():
        tape = named(old, name, namespace)
        tape["spec"] = GOOD | fault
        await client.create(tape)
    await operate(Tapes())
    tapes = await eventually(lambda: client.list(new, namespace=namespace))
    assert [tuple(each["spec"].values()) for each in tapes] == [
        (500, "east"),
        (50, "east"),
        (1, "West"),
        ("big", "east"),
    ]
    await uninstall(client, crd)
