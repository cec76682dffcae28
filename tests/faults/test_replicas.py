"""Two processes that compete for one Lease."""

import signal

from ctrlpy.testing import eventually
from tests.faults.mirror import converged, edit, gadget, watches
from tests.faults.processes import LONG_LEASE, SHORT_LEASE


async def test_a_warm_standby_takes_over_after_a_stop_and_first_sees_the_last_write(
    recorder, client, namespace, proxy, spawn
):
    leader = spawn(lease_timers=LONG_LEASE)
    await leader.logs("leader-only runnable started")
    standby = spawn(kubeconfig=proxy.kubeconfig, lease_timers=LONG_LEASE)
    await standby.logs("every-replica runnable started")
    await eventually(lambda: watches(proxy, "configmaps"))
    proxy.hold_events(path="/configmaps")
    obj = await client.create(gadget("a", namespace))
    await eventually(lambda: converged(client, namespace))
    await eventually(lambda: standby.metric("ctrlpy_cache_objects", kind="Gadget"))
    assert await standby.get("health", "/readyz") == (200, "ok")
    assert await standby.metric("leader_election_master_status") == 0
    assert not standby.lines("reconciling") + standby.lines("leader-only")

    leader.popen.send_signal(signal.SIGTERM)
    assert await leader.exit_code() == 0
    await standby.logs("leader-only runnable started")
    await edit(client, obj, k="new")
    await eventually(lambda: converged(client, namespace), timeout=15)
    assert recorder.writes(namespace=namespace).count(("create", "configmaps")) == 1


async def test_a_frozen_leader_is_replaced_and_once_thawed_writes_nothing_and_fails(
    client, namespace, proxy, spawn, tmp_path
):
    gate = tmp_path / "gate"
    await client.create(gadget("a", namespace, gate=gate, shielded="yes"))
    east, west = {"TZ": "EAST-14"}, {"TZ": "WEST+12"}
    leader = spawn(kubeconfig=proxy.kubeconfig, lease_timers=SHORT_LEASE, environment=east)
    await leader.logs("reconciling")
    leader.popen.send_signal(signal.SIGSTOP)
    gate.touch()
    standby = spawn(lease_timers=LONG_LEASE, environment=west)
    await standby.logs("Standing by")
    await eventually(lambda: converged(client, namespace))
    mark = len(proxy.requests)
    leader.popen.send_signal(signal.SIGCONT)
    assert await leader.exit_code() == 1
    assert [r for r in proxy.requests[mark:] if r.method != "GET"] == []
    assert "does not hold the Lease" in leader.output.splitlines()[-1]
    assert await standby.metric("leader_election_master_status") == 1


async def test_a_leader_that_cannot_renew_stops_its_work_and_fails(proxy, spawn):
    leader = spawn(kubeconfig=proxy.kubeconfig, lease_timers=SHORT_LEASE)
    await leader.logs("leader-only runnable started")
    proxy.respond(500, path="/leases")
    assert await leader.exit_code(timeout=20) == 1
    assert leader.lines("leader-only runnable ended")
    assert "not renewed within" in leader.output.splitlines()[-1]
