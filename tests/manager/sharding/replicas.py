"""Sharded operators, seen only through their passes and their Leases."""

import asyncio
import collections
import itertools

from ctrlpy import LeaseTimers, Request, Result
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.controller.shards import shard_of
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, named

LEADER = "scripted-leader-election"
LAYOUT = "shards.ctrlpy/layout"
PATIENT = LeaseTimers(lease_duration=120, renew_deadline=100, retry_period=0.2)
"""Far longer than any test waits, so only a release passes a Lease on."""


class Replicas:
    def __init__(self, operate, client, namespace):
        self._operate, self._client, self._namespace = operate, client, namespace
        self.names, self.overlaps = [], []
        self.active, self.last = {}, {}
        """The replica, by the Gadget's name."""
        self.blocked = set()
        """The replicas and Gadgets whose passes do not end."""

    def name_in(self, shard, count):
        names = (f"g{number}" for number in itertools.count())
        return next(n for n in names if shard_of(Request(n, self._namespace), count) == shard)

    async def populate(self, count):
        """One Gadget in each shard, in the order of the shards."""
        self.names = [self.name_in(shard, count) for shard in range(count)]
        return [await self._client.create(named(Gadget, n, self._namespace)) for n in self.names]

    def restless(self, replica, **members):
        """A reconciler whose passes never stop coming, and that notes any two on one key."""

        async def act(_, gadget):
            if gadget.name in self.active:
                self.overlaps.append(gadget.name)
            self.active[gadget.name] = self.last[gadget.name] = replica
            try:
                await asyncio.sleep(0.1)
                while self.blocked & {replica, gadget.name}:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
            finally:
                self.active.pop(gadget.name, None)
            return Result(requeue_after=0)

        return Scripted(act, **members)

    async def start(self, reconciler, shards, *parts, timers=PATIENT, **options):
        return await self._operate(
            self.restless(reconciler) if isinstance(reconciler, str) else reconciler,
            *parts,
            shards=shards,
            leader_elect=True,
            leader_election_namespace=self._namespace,
            lease_timers=timers,
            **options,
        )

    async def worked_by(self, **shares):
        """Wait until new passes show each replica at work on so many Gadgets."""
        self.last.clear()
        await eventually(lambda: collections.Counter(self.last.values()) == shares)

    async def lease(self, suffix=""):
        return await self._client.get(Lease, LEADER + suffix, self._namespace)

    async def held(self):
        leases = await self._client.list(Lease, namespace=self._namespace)
        return [each.name.removeprefix(LEADER) for each in leases if each.spec.holder_identity]

    async def set_holder(self, suffix, holder):
        await self._client.patch(await self.lease(suffix), {"spec": {"holderIdentity": holder}})

    async def let_rounds_pass(self):
        """Time for what must not happen, counted in renewals so that it stretches under load."""
        seen = set()

        async def enough():
            seen.add((await self.lease()).spec.renew_time)
            return len(seen) > 5

        await eventually(enough)
