"""`builder.drops` keeps fields out of the cache, and no write loses them."""

import re

import pytest

from ctrlpy import PatchHelper, Reconciler, SetupError, Unstructured
from ctrlpy.api.core_v1 import ConfigMap, LimitRange, Pod
from ctrlpy.controller.declaration import declare
from ctrlpy.testing import eventually
from tests.caching import Watching
from tests.widgets import named

DATA = {"big.json": "x" * 100, "small": "1"}


class Thrifty(Reconciler[LimitRange]):
    def __init__(self, *fields, kind=ConfigMap, watched=True):
        self._fields, self._kind, self._watched = fields, kind, watched

    def setup(self, builder):
        if self._watched:
            builder.caches(self._kind)
        builder.drops(self._kind, *self._fields)

    async def reconcile(self, obj):
        raise AssertionError("no test makes a LimitRange")


@pytest.fixture
async def thrifty(client, namespace, operate):
    await client.create(named(ConfigMap, "listed", namespace, data=DATA))
    reconciler = Thrifty("metadata.managedFields", ["data", "big.json"], "immutable.absent")
    reconciler.neighbour = Watching()
    await (await operate(reconciler, reconciler.neighbour)).settle(quiet=0.05)
    return reconciler


async def test_they_are_gone_however_an_object_arrives_but_only_for_that_reconciler(
    client, namespace, thrifty
):
    await client.create(named(ConfigMap, "watched", namespace, data=DATA))
    await eventually(lambda: thrifty.client.find(ConfigMap, "watched", namespace))
    await thrifty.client.create(named(ConfigMap, "written", namespace, data=DATA))
    seen = await thrifty.client.list(ConfigMap)
    assert [(each.data, each.metadata.managed_fields) for each in seen] == [
        ({"small": "1"}, [])
    ] * 3
    assert [each.data for each in await thrifty.neighbour.client.list(ConfigMap)] == [DATA] * 3


async def test_no_write_erases_them(client, namespace, thrifty):
    note = await thrifty.client.get(ConfigMap, "listed", namespace)
    helper = PatchHelper(thrifty.client, note)
    note.data["small"] = "2"
    await helper.patch()
    with pytest.raises(TypeError, match=r'would erase the dropped data\["big.json"\]'):
        await thrifty.client.update(note)
    note.data["big.json"] = "y"
    with pytest.raises(ValueError, match=r"was edited.*builder\.drops"):
        await helper.patch()
    assert (await client.get(ConfigMap, "listed", namespace)).data == DATA | {"small": "2"}


async def test_an_apply_that_changes_nothing_is_still_not_sent(namespace, recorder, thrifty):
    for _ in range(2):
        await thrifty.client.apply(named(ConfigMap, "applied", namespace, data=DATA))
    assert recorder.writes(namespace=namespace).count(("patch", "configmaps")) == 1


@pytest.mark.parametrize(
    ("field", "why"),
    [
        ("metadata.finalizers", "only managedFields and annotations"),
        ("metadata", "only managedFields and annotations"),
        ("status.container_statuses", "did you mean 'containerStatuses'"),
        ("spec.containers.env", "only be dropped whole"),
        ("metadata.annotations.example.com/big", "give a key that has dots in a list"),
        ("", "name a field"),
    ],
)
def test_a_field_that_cannot_be_dropped_is_refused(field, why):
    with pytest.raises(ValueError, match=re.escape(why)):
        declare(Thrifty(field, kind=Pod))


def test_the_kind_must_be_watched_and_may_be_untyped():
    with pytest.raises(SetupError, match="without watching it"):
        declare(Thrifty("data", watched=False))
    untyped = Thrifty("spec.any.thing", kind=Unstructured.of("example.com/v1", "Thing"))
    assert declare(untyped).triggers[1].scope.dropped == (("spec", "any", "thing"),)


async def test_nor_does_the_removal_of_their_parent_or_an_apply_of_what_was_read(
    client, namespace, operate
):
    note = named(ConfigMap, "a", namespace, data=DATA)
    note.metadata.annotations = {"big": "1", "mine": "2"}
    await client.create(note)
    thrifty = Thrifty("metadata.annotations.big", ["data", "big.json"])
    await (await operate(thrifty)).settle(quiet=0.05)
    note = await thrifty.client.get(ConfigMap, "a", namespace)
    with pytest.raises(TypeError, match="would erase the dropped"):
        await thrifty.client.apply(note)
    helper = PatchHelper(thrifty.client, note)
    del note.metadata.annotations["mine"]
    assert [await helper.patch(), await helper.patch()] == [True, False]
    note.data = None
    with pytest.raises(ValueError, match=r"builder\.drops"):
        await helper.patch()
    stored = await client.get(ConfigMap, "a", namespace)
    assert (stored.metadata.annotations, stored.data) == ({"big": "1"}, DATA)


async def test_a_shared_index_gives_whole_objects_to_who_drops_nothing(client, namespace, operate):
    def by_name(note):
        return [note.name]

    class Indexing(Watching):
        def setup(self, builder):
            super().setup(builder)
            builder.index(ConfigMap, by_name)

    class ThriftyIndexing(Thrifty):
        def setup(self, builder):
            super().setup(builder)
            builder.index(ConfigMap, by_name)

    await client.create(named(ConfigMap, "a", namespace, data=DATA))
    both = ThriftyIndexing(["data", "big.json"]), Indexing(ConfigMap)
    await (await operate(*both)).settle(quiet=0.05)
    found = [await each.client.list(ConfigMap, index=(by_name, "a")) for each in both]
    assert [note.data for [note] in found] == [{"small": "1"}, DATA]
