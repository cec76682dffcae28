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
