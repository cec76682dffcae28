"""One kind from its first version to the removal of that version, in use all along."""

import asyncio
import itertools

import pytest

from ctrlpy import KindNotServed, Model, Plugin, Reconciler, Resource
from ctrlpy.codegen.fetching import CRD
from ctrlpy.testing import check_conversion, eventually
from ctrlpy.webhook import ConversionWebhook
from tests.migration.crds import command, serve, stored_versions
from tests.widgets import named

NAME = "bolts.life.example.com"


class OldSpec(Model):
    size: int = 0


class Spec(Model):
    millimetres: int = 0


class Status(Model):
    seen: int = 0


class Alpha(Resource, group="life.example.com", version="v1alpha1", kind="Bolt"):
    spec: OldSpec = OldSpec()
    status: Status = Status()


class Bolt(Resource, group="life.example.com", version="v1"):
    spec: Spec = Spec()
    status: Status = Status()


class Stored(Bolt, storage=True):
    pass


class Deprecated(Alpha, deprecated="use life.example.com/v1"):
    pass


class Unserved(Alpha, served=False):
    pass


def size_of(bolt):
    return bolt.spec.size if isinstance(bolt, Alpha) else bolt.spec.millimetres


def spec_for(kind, size):
    return OldSpec(size=size) if issubclass(kind, Alpha) else Spec(millimetres=size)


class Conversion(ConversionWebhook[Alpha | Bolt]):
    async def convert(self, bolt, to):
        return to(spec=spec_for(to, size_of(bolt)), status=bolt.status)


def release(kind, *versions):
    class Sizer(Reconciler[kind]):
        async def reconcile(self, bolt):
            bolt.status.seen = size_of(bolt)

    class Bolts(Plugin):
        name = "bolts"
        defines = (versions,)

        def setup(self, manager):
            manager.add(Sizer())
            if len(versions) > 1:
                manager.add(Conversion())

    return Bolts()


async def reconciled(client, bolt):
    async def seen():
        return (await client.get(type(bolt), *bolt.key)).status.seen == size_of(bolt)

    await eventually(seen)


class Traffic:
    """Applies and lists without a pause. A request that fails ends it, and fails the test."""

    def __init__(self, client, namespace):
        self.kind, self.size, self.stopping = Alpha, 0, False
        self.task = asyncio.create_task(self._run(client.with_field_manager("user"), namespace))

    async def _run(self, client, namespace):
        for size in itertools.takewhile(lambda _: not self.stopping, itertools.count(1)):
            kind = self.kind
            await client.apply(named(kind, "busy", namespace, spec=spec_for(kind, size)))
            sizes = {bolt.name: size_of(bolt) for bolt in await client.list(kind)}
            assert sizes == {"busy": size} | {f"idle-{n}": n for n in range(1, 4)}
            self.size = size

    async def goes_on(self):
        goal = self.size + 2
        await eventually(lambda: self.size >= goal or self.task.done())
        if self.task.done():
            self.task.result()


async def test_a_kind_outlives_its_first_version(sandbox, client, operate, namespace, caplog):
    await check_conversion(Conversion())
    installer, author = client.with_field_manager("bolts-crds"), client.with_field_manager("author")

    first = await operate(release(Alpha, Alpha))
    for n in range(1, 4):
        idle = named(Alpha, f"idle-{n}", namespace, spec=OldSpec(size=n))
        idle.metadata.labels = {"team": "a"}
        await author.apply(idle)
        await reconciled(client, idle)
    before = await client.list(Alpha)
    traffic = Traffic(client, namespace)
    await traffic.goes_on()

    # Add v1. This operator stays, as the Service of its webhook would from release to release.
    second = await operate(release(Bolt, Alpha, Bolt))
    await first.stop()
    await traffic.goes_on()
    assert await stored_versions(client, NAME) == ["v1alpha1"]

    await serve(installer, Alpha, Stored)
    await traffic.goes_on()
    assert await stored_versions(client, NAME) == ["v1alpha1", "v1"]

    migrated = await command(sandbox, "migrate", NAME)
    assert migrated.exit_code == 0, migrated.output
    assert "4 of 4 objects" in migrated.stderr
    assert await stored_versions(client, NAME) == ["v1"]

    await serve(installer, Deprecated, Stored)
    await traffic.goes_on()
    assert "use life.example.com/v1" in caplog.text
    await client.patch(before[0], {"metadata": {"annotations": {"late": "client"}}})
    traffic.kind = Bolt
    await traffic.goes_on()

    await serve(installer, Unserved, Stored)
    with pytest.raises(KindNotServed):
        await client.list(Alpha)
    assert (await command(sandbox, "migrate", NAME)).exit_code == 0

    last = await operate(release(Bolt, Bolt))
    await traffic.goes_on()
    await second.stop()
    await traffic.goes_on()
    traffic.stopping = True
    await traffic.task

    crd = await client.get(CRD, NAME)
    assert [version["name"] for version in crd["spec"]["versions"]] == ["v1"]
    assert crd["spec"]["conversion"] == {"strategy": "None"}
    busy, *after = await client.list(Bolt)
    await reconciled(client, busy)
    for old, new in zip(before, after, strict=True):
        assert (new.metadata.uid, new.metadata.labels) == (old.metadata.uid, {"team": "a"})
        assert (size_of(new), new.status) == (size_of(old), old.status)
        # Apply still works, and still knows that the label was the author's.
        applied = await author.apply(named(Bolt, new.name, namespace, spec=new.spec))
        assert applied.metadata.labels == {}
    await last.stop()
    await client.delete(crd)
