import asyncio

import pytest

from ctrlpy import LeaseTimers, Timers, conditions
from ctrlpy.api.core_v1 import ConfigMap, Event
from ctrlpy.testing import eventually, eventually_gone
from examples.fleet import Broadcast, BroadcastReconciler
from examples.widget import Widget, WidgetReconciler
from tests.widgets import absent, named

PROD = {"env": "prod"}


async def test_copies_survive_all_that_happens_to_two_members_and_the_leader(
    client, namespace, operate, members
):
    async def has(member, value):
        async def check():
            copy = await member.client.get(ConfigMap, "settings", namespace)
            return copy.data == {"colour": value} and copy

        return await eventually(check)

    async def reports(**synced):
        async def check():
            found = await client.get(Broadcast, "b", namespace)
            return {each.name: each.synced for each in found.status.members} == synced and found

        return await eventually(check)

    async def paint(colour):
        await client.patch(original, {"data": {"colour": colour}})

    async def warned_of_west():
        found = await client.list(Event, namespace=namespace)
        about = {e.involved_object.kind for e in found if "member west" in e.message}
        return about == {"Broadcast", "Secret"}

    east, west = await asyncio.gather(members.add("east", labels=PROD), members.add("west"))
    options = {
        "members": members,
        "least_privilege": True,
        "timers": Timers(retry=0.02),
        "leader_elect": True,
        "leader_election_namespace": namespace,
        "lease_timers": LeaseTimers(lease_duration=200, renew_deadline=150, retry_period=0.2),
    }
    leader = await operate(BroadcastReconciler(), **options)
    await operate(BroadcastReconciler(), **options)
    original = await client.create(named(ConfigMap, "settings", namespace, data={"colour": "red"}))
    spec = {"configMap": "settings", "members": {"matchLabels": PROD}}
    broadcast = await client.create(named(Broadcast, "b", namespace, spec=spec))
    copy = await has(east, "red")
    await reports(east=True)
    assert await absent(west.client, ConfigMap, "settings", namespace)

    await client.patch(broadcast, {"spec": {"members": None}})
    await has(west, "red")
    await east.client.patch(copy, {"data": {"colour": "drifted"}})
    await has(east, "red")

    west.sandbox.stop_api_server()
    assert conditions.is_false(await reports(east=True, west=False), "Ready")
    await eventually(warned_of_west)
    await paint("green")
    await has(east, "green")
    await asyncio.to_thread(west.sandbox.start_api_server)
    await has(west, "green")

    await members.renew("west")
    await paint("blue")
    await has(west, "blue")
    assert conditions.is_true(await reports(east=True, west=True), "Ready")

    await members.remove("west")
    await reports(east=True)
    await leader.stop()
    await east.client.delete(copy)
    await paint("black")
    await has(east, "black")

    await client.delete(broadcast)
    await eventually_gone(client, broadcast)
    assert await absent(east.client, ConfigMap, "settings", namespace)
    await has(west, "blue")


async def test_the_widget_runs_unchanged_in_a_member_with_the_generated_rights(
    client, namespace, operate, members
):
    operator = await operate(WidgetReconciler(), members=members, least_privilege=True, manual=True)
    edge = await members.add("edge")
    widget = await edge.client.create(named(Widget, "w", namespace, spec={"data": {"a": "b"}}))
    with pytest.raises(ValueError, match="pass member= with one of: 'edge'"):
        await operator.reconcile(widget)
    await operator.reconcile(widget, member="edge")
    assert (await edge.client.get(ConfigMap, "w", namespace)).data == {"a": "b"}
    assert await absent(client, ConfigMap, "w", namespace)
