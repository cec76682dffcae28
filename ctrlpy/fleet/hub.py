"""Runs a hub: a reconciler of objects at home that acts on the members.

It notes which keys have asked for which member, and queues them when that member changes.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import anyio

from ctrlpy.cache.informer import Change
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.context import Pass, current_pass
from ctrlpy.controller.binding import Binding
from ctrlpy.controller.builder import Declared, Trigger
from ctrlpy.controller.causes import RemoteChange
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.declaration import mapping_in_thread
from ctrlpy.controller.reconciler import SyncReconciler
from ctrlpy.controller.shards import HeldShards
from ctrlpy.controller.sources.feed import Feed
from ctrlpy.events import EventSink
from ctrlpy.fleet.roster import Roster
from ctrlpy.fleet.runner import Runner
from ctrlpy.fleet.session import Session
from ctrlpy.model import Request, Selector
from ctrlpy.rest import Unavailable
from ctrlpy.rest.errors import with_origin

_RETRY_SECONDS = 60.0
"""The member's return queues the key, so quick retries would only take time from other keys."""
_ALL = ""
"""In place of a member's name, for the keys that have asked which members there are."""


@dataclass
class _Sender:
    """Passes the keys for one member's changes on to the hub's intake."""

    controller: Controller
    member: str

    def add(self, key: Request, change: Change | None = None) -> None:
        self.controller.intake.add(key, change and RemoteChange.of(change, self.member))


class Hub(Runner):
    """The controller at home, and a feed from each member into its queue."""

    def __init__(
        self,
        binding: Binding,
        in_members: Declared,
        roster: Roster,
        home: Cluster,
        events: EventSink,
        concurrency: int,
    ) -> None:
        reconciler = binding.declaration.reconciler
        self.controller = Controller(reconciler, home, events, concurrency, binding)
        super().__init__(binding, roster)
        self.in_members = replace(
            binding.declaration,
            triggers=in_members.others,
            permissions=in_members.permissions,
            indexes=[],
            sources=[],
        )
        """What it watches and needs in each member."""
        self._askers: defaultdict[str, set[Request]] = defaultdict(set)
        self._blocked: set[str] = set()
        roster.listeners.append(self._member_changed)
        self.controller.watch.handlers.append(self._forget_deleted)

    @property
    def shards(self) -> HeldShards | None:
        return self.controller.intake.shards

    @shards.setter
    def shards(self, shards: HeldShards | None) -> None:
        self.controller.intake.shards = shards

    @property
    def controllers(self) -> Sequence[Controller]:
        return [self.controller]

    @property
    def absent_kinds(self) -> list[str]:
        return self.controller.absent_kinds

    @property
    def idle(self) -> bool:
        return self.controller.idle and all(map(self._is_idle, self._roster.sessions))

    def furnish(self, session: Session) -> None:
        triggers = [self._for_member(each, session.name) for each in self.in_members.triggers]
        feed = session.feeds[self.name] = Feed(
            replace(self.in_members, triggers=triggers),
            session.cluster.cache,
            _Sender(self.controller, session.name),
            self.controller.history,
            self.reconciler.log,
        )
        own = [watch for _, watch in feed.watches]
        session.clients[self.name, self.name] = Client(session.cluster, self.name, own)
        session.watches += feed.watches
        session.connection.step_aside[self.name] = self._step_aside

    async def run(self) -> None:
        self.running = True
        self._invalidate()
        # To a pass that ran sooner, all members would seem to have left.
        await self._roster.changed.until(lambda: self._roster.known or self._stopping)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._in_each_member, self._feed_from)
            await self.controller.run()
            tasks.cancel_scope.cancel()

    def names(self, selector: Selector) -> list[str]:
        self._require_known()
        self._note_asker(_ALL)
        seats = self._roster.seats.items()
        return sorted(name for name, seat in seats if selector.matches(seat.member.labels))

    def client(self, name: str) -> Client:
        self._require_known()
        self._note_asker(name)
        if (seat := self._roster.seats.get(name)) is None:
            problem = f"the fleet has no member {name}"
        elif (session := seat.session) is None:
            problem = seat.state.problem
        elif obstacle := session.obstacle(session.feeds[self.name].watches):
            self._blocked.add(name)
            problem = obstacle.problem
        else:
            return session.client(self.name, self.binding.field_manager)
        error = Unavailable(problem)
        error.retry_after = _RETRY_SECONDS
        raise with_origin(error, f"member {name}")

    def review(self) -> None:
        """Queue the keys of the members that have become unusable, or usable again."""
        sessions = self._roster.sessions
        blocked = {each.name for each in sessions if each.obstacle(each.feeds[self.name].watches)}
        changed, self._blocked = blocked ^ self._blocked, blocked
        for name in changed:
            self._queue_askers(name, f"member {name} {'failed' if name in blocked else 'is back'}")

    def _require_known(self) -> None:
        if not self._roster.known:
            raise Unavailable("the members are not known yet")

    def _is_idle(self, session: Session) -> bool:
        feed = session.feeds[self.name]
        listed = all(watch.current or watch.absent for _, watch in feed.watches)
        working = session.connection.probed and listed and feed.idle
        return working or bool(session.obstacle(feed.watches))

    def _for_member(self, trigger: Trigger, name: str) -> Trigger:
        if trigger.to_requests:
            trigger = replace(trigger, to_requests=functools.partial(trigger.to_requests, name))
        blocking = isinstance(self.reconciler, SyncReconciler)
        return mapping_in_thread(trigger) if blocking else trigger

    async def _feed_from(self, session: Session) -> None:
        async with anyio.create_task_group() as tasks:
            await tasks.start(session.feeds[self.name].run)
            await session.wait_ending()
            tasks.cancel_scope.cancel()

    def _step_aside(self, running: Pass) -> None:
        if not running.ended:
            self.controller.replace_worker(_key_of(running))

    def _note_asker(self, name: str) -> None:
        running = current_pass.get()
        ours = running and running.controller == self.name
        if running and ours and self.controller.watch.entry(key := _key_of(running)):
            self._askers[name].add(key)

    def _member_changed(self, name: str) -> None:
        self._blocked.discard(name)
        reason = f"member {name} {'joined or changed' if name in self._roster.seats else 'left'}"
        self._queue_askers(name, reason)
        self._queue_askers(_ALL, reason)

    def _queue_askers(self, name: str, reason: str) -> None:
        # The pass of a SyncReconciler adds to the set from its thread.
        for key in list(self._askers.pop(name, ())):
            if self.controller.watch.entry(key):
                self.controller.queue.add(key, reason=reason, fresh=False)

    def _forget_deleted(self, change: Change) -> None:
        if change.new is None:
            for name, keys in list(self._askers.items()):
                keys.discard(change.subject.key)
                if not (keys or name == _ALL or name in self._roster.seats):
                    del self._askers[name]


def _key_of(running: Pass) -> Request:
    namespace, _, name = running.key.rpartition("/")
    return Request(name, namespace)
