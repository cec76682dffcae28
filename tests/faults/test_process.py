"""An operator as a process: signals, exit codes, probes and metrics."""

import signal
import socket

from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.testing import eventually
from tests.faults.mirror import converged, gadget
from tests.faults.processes import LONG_LEASE, START_SECONDS
from tests.widgets import Gadget


async def holder(client, namespace):
    return (await client.get(Lease, "mirror-leader-election", namespace)).spec.holder_identity


async def test_sigterm_drains_the_running_pass_takes_no_other_and_releases_the_lease_last(
    recorder, client, namespace, spawn, tmp_path
):
    await client.create(gadget("a", namespace, gate=tmp_path / "gate"))
    await client.create(gadget("b", namespace))
    operator = spawn("--concurrency=1", lease_timers=LONG_LEASE)
    await operator.logs("reconciling", object=f"{namespace}/a")
    operator.popen.send_signal(signal.SIGTERM)
    await operator.logs("leader-only runnable ended")
    assert await holder(client, namespace)
    (tmp_path / "gate").touch()
    assert await operator.exit_code() == 0
    gadgets = await client.list(Gadget, namespace=namespace)
    assert [each.status.observed_generation for each in gadgets] == [1, None]
    assert not await holder(client, namespace)
    assert recorder.writes(namespace=namespace)[-1] == ("update", "leases")


async def test_a_pass_that_never_ends_is_cancelled_at_the_deadline(
    client, namespace, spawn, tmp_path
):
    await client.create(gadget("a", namespace, gate=tmp_path / "never"))
    operator = spawn(lease_timers=LONG_LEASE, shutdown_timeout=0.2)
    await operator.logs("reconciling")
    operator.popen.send_signal(signal.SIGTERM)
    assert await operator.exit_code(timeout=15) == 0
    assert operator.lines("cancelled the passes still running")
    assert not await holder(client, namespace)


async def test_a_blocked_event_loop_is_named_and_a_second_signal_still_exits(
    client, namespace, spawn
):
    await client.create(gadget("a", namespace, block=600))
    operator = spawn()
    warning = await operator.logs("The event loop is blocked")
    assert (warning["controller"], warning["object"]) == ("mirror", f"{namespace}/a")
    assert "mirror.py" in warning["at"]

    def signal_again():
        operator.popen.send_signal(signal.SIGTERM)
        return operator.popen.poll() is not None

    # A signal that comes before the previous one was handled is merged with it.
    await eventually(signal_again, interval=0.3, timeout=15)
    assert operator.popen.returncode == 1
    assert "a second signal" in operator.output


async def test_a_kill_after_every_single_write_leaves_no_duplicate_and_no_leak(
    recorder, client, namespace, proxy, spawn
):
    for method in ("POST", "PATCH", "DELETE"):
        proxy.hold_responses(method=method)
    # A pass that did not wait for this list would take its children for absent.
    proxy.delay_responses(0.1, path="/configmaps?limit")

    def landed():
        return sum(r.method != "GET" and r.status is not None for r in proxy.requests)

    async def write_once_and_die():
        before, operator = landed(), spawn(kubeconfig=proxy.kubeconfig)
        await eventually(lambda: landed() > before, timeout=START_SECONDS)
        operator.kill()

    obj = await client.create(gadget("a", namespace))
    for _step in ("finalizer", "applied child", "generated child", "status"):
        await write_once_and_die()
    await converged(client, namespace)
    await client.delete(obj)
    for _step in ("one child", "the other", "finalizer"):
        await write_once_and_die()
    await converged(client, namespace)
    assert recorder.writes(namespace=namespace).count(("create", "configmaps")) == 1


async def test_failures_exit_with_1_and_wrong_usage_with_2(client, namespace, spawn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            (spawn("--concurrency=0"), 2, "--concurrency"),
            (spawn(kubeconfig=None), 1, "no cluster is configured"),
            (spawn(f"--metrics-bind-address=127.0.0.1:{taken.getsockname()[1]}"), 1, "in use"),
            (spawn("--controllers=mirror,crashing", lease_timers=LONG_LEASE), 1, "runnable's bug"),
        ]
        for process, code, words in cases:
            assert await process.exit_code() == code
            assert words in process.output.splitlines()[-1]
    assert not await holder(client, namespace)


async def test_probes_and_metrics_have_controller_runtimes_names(client, namespace, proxy, spawn):
    await client.create(gadget("a", namespace))
    unsynced = proxy.hang(path="/configmaps")
    operator = spawn(kubeconfig=proxy.kubeconfig, lease_timers=LONG_LEASE)
    await eventually(lambda: unsynced.hits, timeout=START_SECONDS)
    status, text = await operator.get("health", "/readyz")
    assert status == 500
    assert "ConfigMap (v1) is not synced yet" in text
    assert await operator.get("health", "/healthz") == (200, "ok")
    proxy.respond(422, method="POST", path="/configmaps", count=1)
    unsynced.heal()
    await eventually(lambda: converged(client, namespace))
    assert await operator.get("health", "/readyz") == (200, "ok")
    proxy.reset(watch=True, path="/gadgets")

    controller, queue = {"controller": "mirror"}, {"controller": "mirror", "name": "mirror"}
    host = proxy.url.removeprefix("https://")
    expected = [
        ("controller_runtime_reconcile_total", controller | {"result": "error"}, 1),
        ("controller_runtime_reconcile_errors_total", controller, 1),
        ("controller_runtime_terminal_reconcile_errors_total", controller, 0),
        ("controller_runtime_max_concurrent_reconciles", controller, 8),
        ("controller_runtime_active_workers", controller, 0),
        ("workqueue_depth", queue, 0),
        ("workqueue_retries_total", queue, 1),
        ("workqueue_unfinished_work_seconds", queue, 0),
        ("workqueue_longest_running_processor_seconds", queue, 0),
        ("rest_client_requests_total", {"code": "422", "method": "POST", "host": host}, 1),
        ("leader_election_master_status", {"name": "mirror-leader-election"}, 1),
        ("ctrlpy_cache_objects", {"kind": "ConfigMap"}, 2),
    ]
    positive = [
        ("controller_runtime_reconcile_total", controller | {"result": "success"}),
        ("controller_runtime_reconcile_time_seconds_count", controller),
        ("workqueue_adds_total", queue),
        ("workqueue_queue_duration_seconds_count", queue),
        ("workqueue_work_duration_seconds_count", queue),
        ("ctrlpy_cache_bytes", {"kind": "Gadget"}),
        ("ctrlpy_watch_restarts_total", {"kind": "Gadget"}),
        ("ctrlpy_event_loop_lag_seconds_count", {}),
    ]

    async def exported():
        for name, labels, value in expected:
            assert await operator.metric(name, **labels) == value, name
        for name, labels in positive:
            assert await operator.metric(name, **labels), name

    await eventually(exported)
