"""The operator dies while it makes certificates."""

import asyncio
import contextlib
import signal
import sys

import pytest

from controllers.nestedcontrolplane import NestedControlPlanePlugin
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.testing import FaultProxy, Operator, eventually
from tests.controllers.nestedcontrolplane.tenant import SECRETS, install_crds, verify_leaves

CREATING = {"method": "POST", "path": "/secrets"}
WRITTEN = {"secrets": "POST"} | dict.fromkeys(
    (
        *("nestedcontrolplanes", "nestedetcds", "nestedapiservers", "nestedcontrollermanagers"),
        *("services", "statefulsets", "configmaps", "poddisruptionbudgets"),
    ),
    "PATCH",
)
MAIN = """
import ctrlpy
from controllers.nestedcontrolplane import NestedControlPlanePlugin
ctrlpy.main(NestedControlPlanePlugin())
"""


@pytest.fixture(autouse=True)
async def crds(sandbox):
    await install_crds(sandbox)


def writes(proxy):
    return [request for request in proxy.requests if request.method != "GET"]


@contextlib.asynccontextmanager
async def doomed_operator(sandbox, namespace, *, landing=None):
    """Only writes to the resource `landing` reach the server, and none is ever answered."""
    with FaultProxy(sandbox) as proxy:
        for resource, method in WRITTEN.items():
            stage = proxy.hold_responses if resource == landing else proxy.hang
            stage(method=method, path=f"/{resource}")
        options = {"namespaces": [namespace], "install_crds": False, "shutdown_timeout": 0}
        plugin = NestedControlPlanePlugin()
        async with Operator(sandbox, plugin, kubeconfig=proxy.kubeconfig, **options):
            yield proxy
            proxy.refuse()


async def die_before_next_write(sandbox, namespace):
    """Returns the resource that the operator was about to write."""
    async with doomed_operator(sandbox, namespace) as proxy:
        first, *_ = await eventually(lambda: writes(proxy), interval=0.01)
    assert not any(request.status for request in writes(proxy))
    return first.path.partition(f"/{namespace}/")[2].partition("/")[0]


async def die_after_next_write(sandbox, namespace, resource):
    async with doomed_operator(sandbox, namespace, landing=resource) as proxy:
        await eventually(lambda: any(r.status in (200, 201) for r in writes(proxy)), interval=0.01)


async def check_nothing_was_replaced(tenant, before):
    now = await tenant.secrets()
    assert {suffix: now.get(suffix) for suffix in before} == before
    verify_leaves(now)
    return now


async def check_a_new_operator_finishes(tenant, operate, before):
    operator = await operate(NestedControlPlanePlugin(), install_crds=False)
    for name in ("acme-etcd", "acme-apiserver", "acme-controller-manager"):
        await eventually(lambda name=name: tenant.get(StatefulSet, name))
    await operator.settle()
    assert (await check_nothing_was_replaced(tenant, before)).keys() == SECRETS


async def test_dying_before_and_after_each_write_replaces_and_breaks_nothing(
    sandbox, tenant, operate
):
    await tenant.create()
    secrets = {}
    while secrets.keys() != SECRETS:
        resource = await die_before_next_write(sandbox, tenant.namespace)
        assert await tenant.secrets() == secrets

        await die_after_next_write(sandbox, tenant.namespace, resource)
        before, secrets = secrets, await check_nothing_was_replaced(tenant, secrets)
        assert len(secrets) == len(before) + (resource == "secrets")
    await check_a_new_operator_finishes(tenant, operate, secrets)


async def test_kill_9_with_a_write_unanswered_replaces_and_breaks_nothing(tenant, proxy, operate):
    await tenant.create()
    held = proxy.hold_responses(**CREATING)
    flags = [f"--kubeconfig={proxy.kubeconfig}", f"--namespace={tenant.namespace}"]
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", MAIN, *flags)
    try:
        # Two faults take turns, so that each round lets exactly one more write through.
        for _ in range(5):
            await eventually(lambda held=held: held.hits, timeout=90, interval=0.01)
            with proxy.hang(**CREATING) as hung:
                held.heal()
                await eventually(lambda hung=hung: hung.hits, interval=0.01)
                held = proxy.hold_responses(**CREATING)
        await eventually(lambda: held.hits)
    finally:
        process.kill()
        assert await process.wait() == -signal.SIGKILL

    secrets = await check_nothing_was_replaced(tenant, {})
    assert secrets.keys() == {"ca", "etcd", "proxy", "sa", "kubeconfig", "etcd-client"}
    await check_a_new_operator_finishes(tenant, operate, secrets)


async def test_an_authority_that_the_cache_has_not_seen_is_used_and_not_replaced(
    tenant, proxy, operate
):
    operator = await operate(NestedControlPlanePlugin(), kubeconfig=proxy.kubeconfig)
    await operator.settle(quiet=0.1)
    with proxy.hold_events(path="/secrets"):
        await tenant.add_authority("ca")
        supplied = await tenant.secrets()
        await tenant.create(components=())
        await eventually(lambda: tenant.secret("sa"))
    await eventually(lambda: tenant.secret("kubeconfig"))
    await check_nothing_was_replaced(tenant, supplied)
    assert 409 in [request.status for request in writes(proxy) if "/secrets" in request.path]
