"""Runs one reconciler in every member, with a controller, a queue and workers for each."""

import functools
from collections.abc import Awaitable, Callable, Collection, Sequence
from weakref import WeakSet

import anyio

from ctrlpy.controller.binding import Binding
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.shards import HeldShards
from ctrlpy.fleet.roster import Roster
from ctrlpy.fleet.session import Session
from ctrlpy.telemetry import metrics
from ctrlpy.workqueue.queue import meter_together


class Runner:
    """What a replica runs, stops and gives shards to, in place of a single controller."""

    def __init__(self, binding: Binding, roster: Roster) -> None:
        self.binding = binding
        self.reconciler = binding.declaration.reconciler
        self.name = self.reconciler.name
        self.shards: HeldShards | None = None
        self.running = False
        self._roster = roster
        self._stopping = False

    @property
    def controllers(self) -> Sequence[Controller]:
        raise NotImplementedError

    @property
    def intake(self) -> "Runner":
        return self

    @property
    def started(self) -> bool:
        return self.running and self._roster.known

    @property
    def absent_kinds(self) -> list[str]:
        return []

    def stop(self) -> None:
        self._stopping = True
        for controller in self.controllers:
            controller.stop()
        self._roster.changed.notify()

    async def take_over(self, shards: Collection[int]) -> None:
        self._invalidate()
        for controller in self.controllers:
            await controller.intake.take_over(shards)

    def forget_foreign(self) -> None:
        for controller in self.controllers:
            controller.forget_foreign()

    def _invalidate(self) -> None:
        """Passes must see the last writes of the replica that has worked until now."""
        for session in self._roster.sessions:
            session.cluster.cache.invalidate()

    async def _in_each_member(self, work: Callable[[Session], Awaitable[None]]) -> None:
        """Await `work` in each session, also in later ones. Returns once all have, after `stop`."""
        begun: WeakSet[Session] = WeakSet()

        def new() -> list[Session]:
            return [session for session in self._roster.sessions if session not in begun]

        def begin_new() -> None:
            for session in new():
                begun.add(session)
                tasks.start_soon(session.host, functools.partial(work, session))

        async with anyio.create_task_group() as tasks:
            while not self._stopping:
                begin_new()
                await self._roster.changed.until(lambda: self._stopping or new())


class MemberRunner(Runner):
    """The same reconciler in every member."""

    def __init__(self, binding: Binding, roster: Roster, concurrency: int) -> None:
        super().__init__(binding, roster)
        self._concurrency = concurrency

    @property
    def controllers(self) -> Sequence[Controller]:
        return [session.controllers[self.name] for session in self._roster.sessions]

    @property
    def idle(self) -> bool:
        return all(map(self._is_idle, self._roster.sessions))

    def furnish(self, session: Session) -> None:
        controller = session.controllers[self.name] = Controller(
            self.reconciler, session.cluster, session.events, self._concurrency, self.binding
        )
        controller.intake.shards = self.shards and self.shards.in_cluster(session.name)
        session.clients[self.name, self.name] = controller.client
        session.watches += controller.feed.watches
        if self._stopping:
            controller.stop()
        self._meter()

    async def run(self) -> None:
        self.running = True
        self._invalidate()
        await self._in_each_member(lambda session: session.controllers[self.name].run())

    def _is_idle(self, session: Session) -> bool:
        controller = session.controllers[self.name]
        return bool(session.obstacle(controller.feed.watches)) or controller.idle

    def _meter(self) -> None:
        """A new controller has pointed the gauges at itself alone."""
        name = self.name
        metrics.ACTIVE_WORKERS.labels(name).set_function(
            lambda: sum(len(each.running) for each in self.controllers)
        )
        metrics.MAX_WORKERS.labels(name).set_function(
            lambda: sum(each.concurrency for each in self.controllers)
        )
        meter_together(name, lambda: [each.queue for each in self.controllers])
