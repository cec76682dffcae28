"""What logs, exec and port-forwarding refuse. tests/e2e/test_pods_api.py has the containers."""

import asyncio
import functools
import importlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import anyio
import pytest

import ctrlpy
from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap, Pod, ServiceAccount
from ctrlpy.client.plan import Plan, planning
from ctrlpy.context import write_guard
from ctrlpy.rest import bridge
from ctrlpy.usercode.supervision import supervised
from tests.widgets import named


async def logs(client, pod):
    await client.logs(pod)


async def execute(client, pod):
    await client.exec(pod, ["true"], check=False)


async def forward(client, pod):
    async with client.port_forward(pod, 80):
        pass


async def create(client, namespace):
    await client.apply(named(ServiceAccount, "default", namespace))
    spec = {"containers": [{"name": "c", "image": "i"}]}
    metadata = {"name": "a", "namespace": namespace}
    return await client.create(Pod.from_dict({"metadata": metadata, "spec": spec}))


@pytest.fixture
async def pod(client, namespace):
    return await create(client, namespace)


async def test_a_pod_that_is_gone_or_replaced_is_not_found(client, namespace, pod):
    await client.delete(pod)
    for call in (logs, execute, forward):
        with pytest.raises(ctrlpy.NotFound, match='pods "a" not found'):
            await call(client, named(Pod, "a", namespace))
    await create(client, namespace)
    for call in (logs, execute, forward):
        with pytest.raises(ctrlpy.NotFound, match="replaced") as raised:
            await call(client, pod)
        assert not raised.value.may_have_landed


async def test_a_refusal_has_the_reason_that_the_server_gave(client, pod):
    for call in (execute, forward):
        with pytest.raises(ctrlpy.BadRequest, match="does not have a host assigned"):
            await call(client, pod)
    with pytest.raises(ctrlpy.BadRequest, match="container other is not valid"):
        await client.logs(pod, container="other")


@pytest.mark.parametrize("declared", [False, True])
async def test_rights_are_declared_with_needs(operate, pod, declared):
    class Visitor(Reconciler[ConfigMap]):
        def setup(self, builder):
            builder.needs(Pod, "get")
            if declared:
                builder.needs(Pod, "get", subresource="log")
                builder.needs(Pod, "get", "create", subresource="exec")
                builder.needs(Pod, "get", "create", subresource="portforward")

        async def reconcile(self, _):
            pass

    await operate(visitor := Visitor(), least_privilege=True, manual=True)
    if declared:
        assert await visitor.client.logs(pod) == ""
        for call in (execute, forward):
            with pytest.raises(ctrlpy.BadRequest, match="does not have a host"):
                await call(visitor.client, pod)
    else:
        for call, name in ((logs, "log"), (execute, "exec"), (forward, "portforward")):
            with pytest.raises(ctrlpy.Forbidden, match=f'resource "pods/{name}"'):
                await call(visitor.client, pod)


async def test_only_logs_are_allowed_in_a_dry_run(sandbox, client, pod):
    with planning(Plan(sandbox.url)):
        assert await client.logs(pod) == ""
        for call in (execute, forward):
            with pytest.raises(RuntimeError, match="dry run"):
                await call(client, pod)


@pytest.mark.parametrize("call", [execute, forward])
async def test_the_lease_is_checked_again_just_before_the_upgrade(client, pod, call):
    checks = []

    def lost_after_the_first_check():
        checks.append(True)
        if len(checks) > 1:
            raise ctrlpy.LeadershipLost

    token = write_guard.set(lost_after_the_first_check)
    try:
        with pytest.raises(ctrlpy.LeadershipLost):
            await call(client, pod)
        assert await client.logs(pod) == ""
    finally:
        write_guard.reset(token)


async def test_wrong_arguments_are_explained(client, pod):
    with pytest.raises(TypeError, match="list of strings"):
        await client.exec(pod, "ls -l")
    with pytest.raises(TypeError, match="str or bytes"):
        await client.exec(pod, ["cat"], stdin=3)
    with pytest.raises(TypeError, match="plain `def`"):
        await client.logs(pod, on_line=logs)
    with pytest.raises(TypeError, match="not a length of time"):
        await client.logs(pod, since=datetime.now(UTC))
    with pytest.raises(TypeError, match="not a Pod"):
        await client.logs(named(ConfigMap, "a", "b"))
    with pytest.raises(ValueError, match="namespace"):
        await client.logs(named(Pod, "a", ""))
    with pytest.raises(ValueError, match="from 1 to 65535"):
        async with client.port_forward(pod, "http"):
            pass


async def test_a_length_of_time_may_be_a_timedelta_or_zero(client, pod):
    assert await client.logs(pod, since=timedelta(0), timeout=timedelta(minutes=1)) == ""
    with pytest.raises(TimeoutError, match="within 0 s"):
        await client.exec(pod, ["true"], timeout=timedelta(0))


def import_anew(monkeypatch, import_module):
    monkeypatch.setattr(bridge, "importlib", SimpleNamespace(import_module=import_module))
    monkeypatch.setattr(bridge, "_importing", functools.cache(bridge._importing.__wrapped__))


async def test_a_call_needs_no_thread_of_the_loops_executor(client, pod, monkeypatch):
    import_anew(monkeypatch, importlib.import_module)
    (refusing := ThreadPoolExecutor()).shutdown()
    asyncio.get_running_loop().set_default_executor(refusing)
    assert await client.logs(pod, timeout=60) == ""


async def test_the_first_calls_import_is_outside_its_timeout(client, pod, monkeypatch):
    imported = []

    def slowly(name):
        time.sleep(0.1)
        imported.append(name)

    import_anew(monkeypatch, slowly)
    with pytest.raises(TimeoutError):
        await client.logs(pod, timeout=0)
    assert imported


async def test_a_cancelled_pass_does_not_wait_for_that_import(client, pod, monkeypatch):
    loop, release, imported = asyncio.get_running_loop(), threading.Event(), []

    def slowly(name):
        loop.call_soon_threadsafe(scope.cancel)
        release.wait(10)
        imported.append(name)

    import_anew(monkeypatch, slowly)
    with anyio.CancelScope() as scope:
        await supervised(lambda: client.logs(pod), name="pass")
    assert not imported
    release.set()
