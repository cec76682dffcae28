import pytest

from ctrlpy import Model, Resource
from ctrlpy.api.scheduling_v1 import PriorityClass
from ctrlpy.rest import Backoff
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, install, named, uninstall


class Member(Model):
    name: str
    fault: str | None = None


class RosterStatus(Model):
    hosts: list[str] = []
    members: list[Member] = []


class Roster(Resource, group="edge.example.com", version="v1"):
    status: RosterStatus = RosterStatus()


class Latecomer(Resource, group="late.example.com", version="v1"):
    pass


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"hosts": ["a", "b"]}, {"hosts": ["a"]}),
        ({"hosts": ["a", "b"]}, {"hosts": ["b", "a"]}),
        ({"hosts": ["a"]}, {"hosts": ["a", "a"]}),
        ({"hosts": ["a"]}, {"hosts": []}),
        ({"members": [{"name": "a", "fault": "down"}]}, {"members": [{"name": "a"}]}),
    ],
)
async def test_an_applied_status_list_can_shrink_and_change_order(
    first, second, recorder, client, namespace
):
    await install(client, Roster)
    await client.create(named(Roster, "r", namespace))
    recorder.mark()
    for status in (first, second, second):
        roster = named(Roster, "r", namespace, status=RosterStatus.from_dict(status))
        await client.apply(roster, subresource="status")
    assert (await client.get(Roster, "r", namespace)).status.to_dict() == second
    assert len(recorder.writes(namespace=namespace)) == 2


async def test_a_namespace_is_refused_where_it_would_not_narrow_a_deletion(client, namespace):
    labels = {"test": namespace}
    kept = await client.create(named(PriorityClass, namespace, labels=labels, value=1))
    with pytest.raises(ValueError, match="cluster-scoped"):
        await client.delete_all(PriorityClass, namespace=namespace, labels=labels)
    assert await client.delete(kept)


async def test_a_write_to_a_kind_that_has_just_appeared_is_read_back(
    client, namespace, operate, monkeypatch
):
    # The watch looks for the kind as seldom as it does after a long absence.
    monkeypatch.setattr("ctrlpy.cache.watch.Backoff", lambda *_: Backoff(4.0, 4.0))
    await install(client, Gadget)
    reconciler = Scripted(setup=lambda builder: builder.owns(Latecomer, optional=True))
    operator = await operate(reconciler, install_crds=False)
    await operator.settle()
    crd = await install(client, Latecomer)
    await reconciler.client.create(named(Latecomer, "x", namespace))
    assert await reconciler.client.find(Latecomer, "x", namespace)
    assert len(await reconciler.client.list(Latecomer, namespace=namespace)) == 1
    await uninstall(client, crd)
