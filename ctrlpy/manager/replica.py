"""What this replica works on: its shards at once, and the rest while it leads."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeAlias

import anyio
from anyio.abc import TaskGroup

from ctrlpy.cache import marks
from ctrlpy.cache.cache import Cache
from ctrlpy.context import write_guard
from ctrlpy.controller.work import Work
from ctrlpy.manager import handover
from ctrlpy.manager.election import Elector
from ctrlpy.manager.lease import clock
from ctrlpy.manager.sharding import layout
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.manager.sharding.shards import Shards
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

Runnable: TypeAlias = Callable[[], Coroutine[Any, Any, object]]


class Replica:
    """This process's part in the work. It runs the controllers of its shards at once, and the
    other controllers and the leader's runnables once it has the Lease.
    """

    def __init__(
        self,
        cache: Cache,
        controllers: Sequence[Work],
        runnables: Sequence[Runnable],
        leases: Leases | None,
        shard_count: int | None,
        stopped: Callable[[], Awaitable[None]],
        flush_events: Callable[[], Awaitable[None]],
    ) -> None:
        """Without `leases` there is no election, and this replica does everything."""
        self.elector: Elector | None = None
        self.shards: Shards | None = None
        self.standing_by = self.working = False
        self._cache = cache
        self._runnables = runnables
        self._leases = leases
        self._stopped = stopped
        self._note = ""
        self._shared = [c for c in controllers if shard_count and c.reconciler.shardable]
        self._leaders = [c for c in controllers if c not in self._shared]
        if leases:
            name, namespace = leases.leader
            self.elector = Elector(
                leases.connection, name=name, namespace=namespace, timers=leases.timers
            )
            if shard_count:
                identity = self.elector.identity
                self.shards = Shards(
                    leases, shard_count, identity, cache, self._shared, flush_events
                )

    @property
    def _layout(self) -> str:
        return self.shards.layout if self.shards else ""

    @property
    def role(self) -> str:
        if self.elector is None:
            return "the only replica (no election)"
        return "leader" if self.elector.leading else "not the leader"

    @property
    def controllers(self) -> Sequence[Work]:
        """A replica that shares the keys but does not lead runs only some."""
        following = self.shards is not None and self.standing_by
        return self._shared if following else [*self._shared, *self._leaders]

    @property
    def at_work(self) -> bool:
        """Whether all that this replica is to do has begun."""
        if self.shards and not self.shards.balanced:
            return False
        return self.working or (self.shards is not None and self.standing_by)

    async def try_early(self, background: TaskGroup) -> None:
        """Call before the cache starts: lists that begin after the Lease is won are up to date."""
        if self.elector is None:
            return
        if await self.elector.try_acquire():
            background.start_soon(self.elector.keep)
        else:
            self.standing_by = True

    async def run(self, background: TaskGroup, shutdown_timeout: float) -> None:
        """Returns once stopping, when the passes have ended. The leader's Lease is still kept."""
        async with anyio.create_task_group() as work:
            if self.shards:
                work.start_soon(self.shards.run)
                for controller in self._shared:
                    work.start_soon(controller.run)
            work.start_soon(self._lead, background)
            await self._stopped()
            if self._leases:
                self._leases.release_by = clock() + shutdown_timeout
            if self.shards:
                self.shards.leave()
            work.cancel_scope.deadline = anyio.current_time() + shutdown_timeout
        if work.cancel_scope.cancel_called:
            log.warning("cancelled the passes still running", after=shutdown_timeout)
        elif self.elector and self.working:
            self._note = await handover.note_for_successor(
                self._cache, self._layout, self.elector.record
            )

    async def release(self) -> None:
        """Free the leader's Lease. A slow server gets the time that the passes did not use."""
        if self.elector and self._leases:
            await self.elector.release(by=self._leases.release_by, note=self._note)

    async def _lead(self, background: TaskGroup) -> None:
        async with anyio.create_task_group() as race:

            async def become_leader() -> None:
                await self._become_leader(background)
                self.working = True
                race.cancel_scope.cancel()

            race.start_soon(become_leader)
            await self._stopped()
            race.cancel_scope.cancel()
        if not self.working:
            return
        write_guard.set(self.elector.check if self.elector else None)
        async with anyio.create_task_group() as passes:
            for controller in self._leaders:
                passes.start_soon(controller.run)
            async with anyio.create_task_group() as runnables:
                for runnable in self._runnables:
                    runnables.start_soon(runnable)
                if self.shards and self._leases and self.elector:
                    runnables.start_soon(
                        layout.maintain, self._leases, self.elector, self.shards.layout
                    )
                await self._stopped()
                runnables.cancel_scope.cancel()

    async def _become_leader(self, background: TaskGroup) -> None:
        if self.elector is None or self._leases is None:
            return
        behind = self.standing_by or bool(layout.announced(self.elector.record))
        if self.standing_by:
            await self.elector.acquire()
            background.start_soon(self.elector.keep)
            self.standing_by = False
        await layout.establish(self._leases, self.elector, self._layout)
        if behind:
            inherited = handover.marks_in(
                self.elector.inherited_note, self._layout, self.elector.record
            )
            await marks.catch_up(self._cache, [inherited])
