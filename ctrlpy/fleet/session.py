"""One member under one set of credentials: its connection, cache, Events and controllers.

New credentials make a new session, which starts once the last has ended. So no two passes for one
object ever run at once. A session's cache just stops, so nothing takes its objects for deleted.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import anyio

from ctrlpy.cache.signal import Signal
from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.builder import Trigger
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.sources.feed import Feed
from ctrlpy.events import EventSink
from ctrlpy.fleet.cluster import member_cluster, watch_failure
from ctrlpy.fleet.connection import MemberConnection
from ctrlpy.rest import ApiError, Config, ConfigError, ConnectionFailed, Forbidden, Unauthorized
from ctrlpy.telemetry.logs import cluster_name, get_logger
from ctrlpy.telemetry.tracebacks import describe_error

log = get_logger(__name__)

current_session: ContextVar["Session | None"] = ContextVar("current_session", default=None)


def current_member() -> str | None:
    """The name of the member whose object the calling pass or task is for. None at home."""
    session = current_session.get()
    return session.name if session else None


class State(NamedTuple):
    """How a member is doing."""

    name: str
    """One of ready, connecting, slow, unreachable, forbidden, missing-kind, invalid and failing."""
    problem: str = ""

    @property
    def usable(self) -> bool:
        return self.name in ("ready", "connecting", "slow")


class Session:
    """Add controllers and watches to it, and then await `run`."""

    def __init__(self, name: str, config: Config, namespaces: Sequence[str], home: Cluster) -> None:
        self.name = name
        self.connection = MemberConnection(name, config, home.connection.timers)
        self.cluster = member_cluster(self.connection, home, namespaces)
        self.events = EventSink(self.connection, discard=home.dry_run)
        self.controllers: dict[str, Controller] = {}
        self.feeds: dict[str, Feed] = {}
        """By the name of the hub that each leads to."""
        self.watches: list[tuple[Trigger, Watch]] = []
        self.clients: dict[tuple[str, str], Client] = {}
        """By the name of the reconciler and that of the field manager."""
        self.broken: State | None = None
        """Why it has ended by itself."""
        self.follows: Session | None = None
        """The session that must end before this one starts."""
        self.ending = self.ended = False
        self._guests: set[anyio.CancelScope] = set()
        self._changed = Signal()

    @property
    def state(self) -> State:
        connection, watches = self.connection, self.cluster.cache.watches
        if obstacle := self.obstacle(self.watches):
            return obstacle
        if refusal := connection.refusal:
            return State("forbidden", refusal)
        if slow := connection.slow:
            return State("slow", slow)
        listed = connection.probed and all(each.synced or each.absent for each in watches)
        return State("ready" if listed else "connecting")

    def obstacle(self, watches: Sequence[tuple[Trigger, Watch]]) -> State | None:
        """What keeps a reconciler with these watches from working here."""
        if self.broken:
            return self.broken
        if fault := self.connection.fault:
            return _state_for(fault)
        cache = self.cluster.cache
        for watch in (watch for _, watch in watches) if cache.namespaces.known else cache.watches:
            if error := watch.error:
                return _state_for(watch_failure(self.connection, error))
        if absent := [str(w.scope) for trigger, w in watches if w.absent and not trigger.optional]:
            kinds = ", ".join(dict.fromkeys(absent))
            return State("missing-kind", f"member {self.name}: install the CRD of {kinds} there")
        return None

    def client(self, reconciler: str, field_manager: str) -> Client:
        if (client := self.clients.get((reconciler, field_manager))) is None:
            client = self.clients[reconciler, reconciler].with_field_manager(field_manager)
            self.clients[reconciler, field_manager] = client
        return client

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make this the member of the calling task, and of those that it starts."""
        session, name = current_session.set(self), cluster_name.set(self.name)
        try:
            yield
        finally:
            current_session.reset(session)
            cluster_name.reset(name)

    async def run(self) -> None:
        """Returns after `end`, or with `broken` set."""
        try:
            if self.follows:
                await self.follows.wait_ended()
                self.follows = None
            with self.entered():
                await self._run_contained()
        finally:
            self.ended = True
            self._close()
            self._changed.notify()

    async def host(self, work: Callable[[], Awaitable[None]]) -> None:
        """Await `work()` in this member, until the session ends at the latest."""
        if self.ending:
            return
        try:
            with anyio.CancelScope() as scope, self.entered():
                self._guests.add(scope)
                await work()
        finally:
            self._guests.discard(scope)
            self._changed.notify()

    def end(self, *, grace: float) -> None:
        """Start no further pass, and cancel those that still run after `grace` seconds."""
        self.ending = True
        for controller in self.controllers.values():
            controller.stop()
        for scope in self._guests:
            scope.deadline = min(scope.deadline, anyio.current_time() + grace)
        self._changed.notify()

    async def wait_ending(self) -> None:
        await self._changed.until(lambda: self.ending)

    async def wait_ended(self) -> None:
        await self._changed.until(lambda: self.ended)

    async def _run_contained(self) -> None:
        try:
            if not self.ending:
                await self._serve()
        except ConfigError as error:
            self.broken = State("invalid", f"member {self.name}: kubeconfig: {error}")
        except Exception as error:
            log.exception("the connection to a member broke down")
            self.broken = State("failing", f"member {self.name}: {describe_error(error)}")
        self.end(grace=0)
        await self._changed.until(lambda: not self._guests)

    async def _serve(self) -> None:
        async with self.connection, anyio.create_task_group() as tasks:
            for run in (self.connection.keep_probing, self.cluster.cache.run, self.events.run):
                tasks.start_soon(run)
            await self._changed.until(lambda: self.ending and not self._guests)
            with anyio.move_on_after(1.0):
                await flush_events([self])
            tasks.cancel_scope.cancel()
            self._close()

    def _close(self) -> None:
        gone = f"member {self.name}: it has left the fleet, or has new credentials"
        self.connection.fail(ConnectionFailed(self.broken.problem if self.broken else gone))


async def flush_events(sessions: Iterable[Session]) -> None:
    async def flush(session: Session) -> None:
        with session.entered():
            await session.events.send(due_by=math.inf)

    async with anyio.create_task_group() as tasks:
        for session in sessions:
            if not session.connection.fault:
                tasks.start_soon(flush, session)


def _state_for(error: ApiError) -> State:
    if isinstance(error, Forbidden | Unauthorized):
        return State("forbidden", error.message)
    return State("unreachable" if isinstance(error, ConnectionFailed) else "failing", error.message)
