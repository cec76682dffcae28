"""The real kopf package runs beside a reconciler."""

import asyncio
import signal
import threading

import kopf
import pytest

from ctrlpy import Kopf, LeadershipLost, LeaseTimers, Manager, Reconciler, SetupError
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.cli.offline import offline_config
from ctrlpy.testing import eventually, eventually_gone
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")
GADGETS = ("test.example.com", "v1", "gadgets")


class Old(Kopf):
    uses = (Gadget,)


class Replica:
    """Its kopf handlers serve Gadgets, and its reconciler serves ConfigMaps."""

    def __init__(self, name):
        self.seen = seen = []
        self.may_end = threading.Event()
        self.may_end.set()
        registry = kopf.OperatorRegistry()

        @kopf.on.startup(registry=registry)
        def startup(**_):
            seen.append("startup")

        @kopf.on.create(*GADGETS, registry=registry)
        def create(meta, patch, **_):
            seen.append(meta["name"])
            self.may_end.wait(30)
            patch.status["note"] = name

        @kopf.on.delete(*GADGETS, registry=registry)
        async def delete(meta, **_):
            seen.append(f"deleted {meta['name']}")

        @kopf.on.cleanup(registry=registry)
        def cleanup(**_):
            seen.append("cleanup")

        class Moved(Reconciler[ConfigMap]):
            async def reconcile(self, config):
                config.data.setdefault("by", name)

        self.parts = Moved(), Old(registry=registry)


def electing(namespace, **timers):
    timers = LeaseTimers(**{"retry_period": 0.1, **timers})
    return {"leader_elect": True, "leader_election_namespace": namespace, "lease_timers": timers}


async def handlers_of(client, namespace, name):
    """Creates one object of each kind, and returns who handled them."""
    await client.create(named(Gadget, name, namespace))
    await client.create(named(ConfigMap, name, namespace))

    async def both():
        note = (await client.get(Gadget, name, namespace)).status.note
        by = (await client.get(ConfigMap, name, namespace)).data.get("by")
        return note and by and (note, by)

    return await eventually(both)


async def test_kopf_fails_over_with_the_reconcilers(operate, client, namespace, caplog):
    signals = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    first, second = Replica("first"), Replica("second")
    leader = await operate(*first.parts, **electing(namespace), shutdown_timeout=0.1)
    await operate(*second.parts, **electing(namespace), least_privilege=True)
    assert await handlers_of(client, namespace, "a") == ("first", "first")
    assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)) == signals
    holder = (await client.get(Lease, "moved-leader-election", namespace)).spec.holder_identity

    first.may_end.clear()
    await client.create(named(Gadget, "slow", namespace))
    await eventually(lambda: "slow" in first.seen)
    stopping = asyncio.create_task(leader.stop())
    await eventually(lambda: "waiting for kopf's handlers" in caplog.text)
    lease = await client.get(Lease, "moved-leader-election", namespace)
    assert (lease.spec.holder_identity, second.seen) == (holder, [])
    first.may_end.set()
    await stopping
    assert first.seen == ["startup", "a", "slow", "cleanup"]

    assert await handlers_of(client, namespace, "b") == ("second", "second")
    await client.delete(gadget := await client.get(Gadget, "a", namespace))
    await eventually_gone(client, gadget)
    assert "a" not in second.seen
    assert "deleted a" in second.seen
    assert "forbidden" not in caplog.text.lower()


async def test_after_a_lost_lease_kopf_stops_and_saves_nothing(operate, client, namespace, proxy):
    replica = Replica("late")
    replica.may_end.clear()
    options = electing(namespace, renew_deadline=1.5) | {"shutdown_timeout": 0.1}
    operator = await operate(*replica.parts, kubeconfig=proxy.kubeconfig, **options)
    await client.create(named(Gadget, "a", namespace))
    await eventually(lambda: "a" in replica.seen)
    proxy.respond(500, path="leases")
    with pytest.raises(LeadershipLost):
        await operator.settle(quiet=30)
    replica.may_end.set()
    await eventually(lambda: all(each.name != "kopf" for each in threading.enumerate()))
    assert replica.seen[-1] == "cleanup"
    assert (await client.get(Gadget, "a", namespace)).status.note is None


async def test_a_dry_run_leaves_kopf_out(operate):
    replica = Replica("dry")
    operator = await operate(*replica.parts, dry_run=True)
    await operator.settle()
    assert replica.seen == []


async def test_a_failure_of_kopf_fails_the_manager(operate):
    with pytest.raises(TypeError, match="unheard_of"):
        await (await operate(Kopf(registry=kopf.OperatorRegistry(), unheard_of=1))).settle(quiet=30)


def test_what_kopf_cannot_do_is_refused():
    with pytest.raises(SetupError, match="name them with --namespace"):
        Manager(Kopf(), config=offline_config(), namespace_selector="team=a")
    with pytest.raises(SetupError, match="takes no clusterwide"):
        Kopf(clusterwide=True)
