import asyncio
from types import SimpleNamespace

import pytest

from ctrlpy import Client, Model, Resource, SetupError, StorageMigration
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.codegen.fetching import CRD
from ctrlpy.migration.managed_fields import relabelled
from ctrlpy.migration.storage import MigrationError, migrate
from ctrlpy.testing import eventually
from ctrlpy.webhook import Denied, ValidatingWebhook
from tests.migration.crds import command, serve, stored_versions
from tests.widgets import named


class Spec(Model):
    size: int = 0


@pytest.fixture
async def pins(client, namespace):
    """Three objects that are stored as v1, under a CRD that has just begun to store v2."""

    class V1(Resource, group=f"{namespace}.example.com", version="v1", kind="Pin"):
        spec: Spec = Spec()

    class V2(V1, version="v2"):
        pass

    name = await serve(client, V1, V2)
    for each in "abc":
        # Made through v2, they have no managed fields to move, and so get the empty patch.
        await client.apply(named(V2, each, namespace, spec=Spec(size=1)))
    await serve(client, V2, V1)

    async def versions():
        return [pin.metadata.resource_version for pin in await client.list(V2)]

    yield SimpleNamespace(V1=V1, V2=V2, name=name, versions=versions)
    await client.delete(await client.get(CRD, name))


def quiet(done, total):
    pass


def before_each_patch(monkeypatch, action):
    """Lets something happen between the migration's read and its write."""
    real = Client.patch

    async def patch(self, obj, *args, **options):
        await action(obj, real)
        return await real(self, obj, *args, **options)

    monkeypatch.setattr(Client, "patch", patch)


async def test_one_failure_trims_nothing_and_the_operator_tries_again(
    pins, sandbox, client, operate, caplog
):
    class Guard(ValidatingWebhook[pins.V2]):
        operations = ("UPDATE",)
        refusing = True

        async def validate(self, pin, request):
            if self.refusing and pin.name == "b":
                raise Denied("not this one")

    await operate(guard := Guard(), install_crds=False)
    before = await pins.versions()
    result = await command(sandbox, "migrate", f"Pin.{pins.V1.definition.gvk.group}")
    assert result.exit_code == 1
    assert "1 of 3 objects" in result.stderr and "/b: " in result.stderr
    assert "not this one" in result.stderr
    assert await stored_versions(client, pins.name) == ["v1", "v2"]
    partly = await pins.versions()
    assert [old != new for old, new in zip(before, partly, strict=True)] == [True, False, True]

    # This operator watches another namespace, and has only the rights that it declares.
    await operate(
        StorageMigration(pins.V1), least_privilege=True, namespaces=["default"], install_crds=False
    )
    await eventually(lambda: "migration failed" in caplog.text and "not this one" in caplog.text)
    guard.refusing = False

    async def trimmed():
        return await stored_versions(client, pins.name) == ["v2"]

    await eventually(trimmed)
    after = await pins.versions()
    assert [old != new for old, new in zip(partly, after, strict=True)] == [False, True, False]

    # It also follows a later change of the CRD.
    await serve(client, pins.V1, pins.V2)

    async def moved_back():
        return await stored_versions(client, pins.name) == ["v1"]

    await eventually(moved_back)


async def test_edits_and_deletions_during_a_migration_are_kept(
    pins, client, namespace, monkeypatch
):
    await client.apply(named(pins.V1, "with-old-managers", namespace, spec=Spec(size=1)))
    met = set()

    async def interfere(obj, patch):
        if obj.kind == "Pin" and obj.name not in met:
            met.add(obj.name)
            if obj.name == "a":
                await client.delete(obj)
            else:
                await patch(client.with_field_manager("editor"), obj, {"spec": {"size": 2}})

    before_each_patch(monkeypatch, interfere)
    assert (await migrate(client, pins.name, quiet)).trimmed == ["v1"]
    found = await client.list(pins.V2)
    assert [(pin.name, pin.spec.size) for pin in found] == [
        ("b", 2),
        ("c", 2),
        ("with-old-managers", 2),
    ]
    assert "editor" in [entry.manager for entry in found[-1].metadata.managed_fields]


async def test_an_interruption_or_an_edit_of_the_crd_trims_nothing(pins, client, monkeypatch):
    async def interrupt(obj, patch):
        if obj.name == "c":
            running.cancel()
            await asyncio.Event().wait()

    async def edit_crd(obj, patch):
        if obj.name == "c":
            crd = await client.get(CRD, pins.name)
            await patch(client, crd, {"spec": {"names": {"categories": ["edited"]}}})

    with monkeypatch.context() as patches, pytest.raises(asyncio.CancelledError):
        before_each_patch(patches, interrupt)
        await (running := asyncio.create_task(migrate(client, pins.name, quiet)))
    with monkeypatch.context() as patches, pytest.raises(MigrationError, match="was edited"):
        before_each_patch(patches, edit_crd)
        await migrate(client, pins.name, quiet)
    assert await stored_versions(client, pins.name) == ["v1", "v2"]
    assert (await migrate(client, pins.name, quiet)).trimmed == ["v1"]


async def test_a_migration_that_would_prune_a_field_is_refused(pins, sandbox, client):
    class Bare(pins.V2):
        spec: Model = Model()

    await serve(client, Bare, pins.V1)
    before = await pins.versions()
    with pytest.raises(
        MigrationError, match=r"no conversion webhook(.|\n)*v1: spec.size is removed"
    ):
        await migrate(client, pins.name, quiet)
    assert await pins.versions() == before


async def test_an_unknown_or_built_in_kind_is_refused(sandbox):
    result = await command(sandbox, "migrate", "ConfigMap")
    assert (result.exit_code, "there is no custom kind 'ConfigMap'" in result.stderr) == (1, True)
    with pytest.raises(SetupError, match="takes custom kinds"):
        StorageMigration(ConfigMap)


def test_two_entries_of_one_manager_become_one_with_the_fields_of_both():
    head = {"manager": "a", "operation": "Update"}
    old = head | {"apiVersion": "g/v1", "fieldsV1": {"f:spec": {}, "f:one": {}}}
    new = head | {"apiVersion": "g/v2", "fieldsV1": {"f:spec": {"f:size": {}}, "f:one": {}}}
    fields = {"f:spec": {".": {}, "f:size": {}}, "f:one": {}}
    assert relabelled([old, new], {"g/v2"}, "g/v2") == [new | {"fieldsV1": fields}]
