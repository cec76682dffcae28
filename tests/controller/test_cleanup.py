"""Clean-up in user code runs when a pass, a source or a runnable is cancelled."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from ctrlpy import LeadershipLost, LeaseTimers, Plugin
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


@asynccontextmanager
async def resource(log, name):
    log.append(f"open {name}")
    try:
        yield
    finally:
        await asyncio.sleep(0.1)
        log.append(f"close {name}")


async def hold(log, name):
    async with resource(log, name):
        await asyncio.Future()


async def test_a_retry_waits_for_the_clean_up_of_a_pass_that_timed_out(client, namespace, operate):
    log = []
    await client.create(named(Gadget, "g", namespace))
    await operate(Scripted(lambda *_: hold(log, "pass"), timeout=0.05), shutdown_timeout=0)
    await eventually(lambda: len(log) >= 4)
    assert log[:4] == ["open pass", "close pass"] * 2


async def test_everything_is_closed_when_the_manager_has_stopped(client, namespace, operate):
    log = []

    class Runnables(Plugin):
        name = "runnables"

        def setup(self, manager):
            manager.add_runnable(lambda: hold(log, "leader's"))
            manager.add_runnable(lambda: hold(log, "replica's"), leader_only=False)

    def setup(builder):
        builder.source(lambda _: hold(log, "source"))

    await client.create(named(Gadget, "g", namespace))
    reconciler = Scripted(lambda *_: hold(log, "pass"), setup)
    operator = await operate(reconciler, Runnables(), shutdown_timeout=0.01)
    await eventually(lambda: len(log) == 4)
    await operator.stop()
    assert sorted(log[4:]) == [f"close {n}" for n in ("leader's", "pass", "replica's", "source")]


async def test_a_clean_up_after_a_lost_lease_runs_but_cannot_write(client, namespace, operate):
    refusals = []

    async def act(self, gadget):
        try:
            await asyncio.Future()
        finally:
            with pytest.raises(LeadershipLost) as refusal:
                await self.client.create(named(ConfigMap, "late", namespace))
            refusals.append(refusal)

    await client.create(named(Gadget, "g", namespace))
    election = {"leader_election_namespace": namespace, "leader_election_id": "lease"}
    timers = LeaseTimers(retry_period=0.1)
    operator = await operate(r := Scripted(act), leader_elect=True, lease_timers=timers, **election)
    await eventually(lambda: r.passes)
    await client.patch(named(Lease, "lease", namespace), {"spec": {"holderIdentity": "rival"}})
    await eventually(lambda: refusals)
    with pytest.raises(LeadershipLost):
        await operator.stop()
    assert await client.find(ConfigMap, "late", namespace) is None
