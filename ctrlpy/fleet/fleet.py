"""All that a manager has for its members. It exists only if the manager was given a provider."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress

import anyio

from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.binding import Binding, bind
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.declaration import Declaration, SetupError
from ctrlpy.controller.permissions import Permission
from ctrlpy.controller.reconciler import AnyReconciler
from ctrlpy.events import EventSink
from ctrlpy.fleet.following import FollowingClient, FollowingSink, NoMember
from ctrlpy.fleet.hub import Hub
from ctrlpy.fleet.provider import Member, MemberProvider
from ctrlpy.fleet.reporting import Reporter
from ctrlpy.fleet.roster import Roster
from ctrlpy.fleet.runner import MemberRunner
from ctrlpy.fleet.secrets import MemberSecrets
from ctrlpy.fleet.session import Session, current_session, flush_events
from ctrlpy.rest import ApiError, Backoff
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.telemetry.tracebacks import describe_failure, is_expected
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import supervised

log = get_logger(__name__)

_REVIEW_SECONDS = 0.25


class Fleet:
    """Runs the provider, and has a runner for each of the manager's reconcilers."""

    def __init__(self, provider: MemberProvider, home: Cluster, events: EventSink) -> None:
        if not (isinstance(provider, MemberProvider) and inspect.iscoroutinefunction(provider.run)):
            raise SetupError(
                'members takes MemberSecrets("a selector"), or an instance of a MemberProvider '
                f"with an `async def run`, not {provider!r}"
            )
        self.provider = provider
        self.roster = Roster(home, self._furnish)
        self.reporter = Reporter(self.roster, events)
        self.runners: dict[str, MemberRunner | Hub] = {}
        self.error: str | None = None
        """Why the provider has failed, until it next publishes."""
        self._home = home
        self._events = events
        self._running = False

    def add(self, reconciler: AnyReconciler, concurrency: int) -> Binding:
        """Call the reconciler's `setup`, which shows whether it is a hub."""
        name, home = reconciler.name, self._home
        client = FollowingClient(functools.partial(self._client, name), name, home.dry_run)
        binding = bind(reconciler, client, FollowingSink(functools.partial(self._sink, name)))
        if in_members := binding.declaration.in_members:
            hub = Hub(binding, in_members, self.roster, home, self._events, concurrency)
            self.runners[name] = in_members.hub = hub
        else:
            self.runners[name] = MemberRunner(binding, self.roster, concurrency)
        return binding

    @property
    def hubs(self) -> list[Hub]:
        return [runner for runner in self.runners.values() if isinstance(runner, Hub)]

    @property
    def controllers(self) -> list[Controller]:
        """The hubs' at home, and then those in each member."""
        sessions = sorted(self.roster.sessions, key=lambda session: session.name)
        in_members = (each for session in sessions for each in session.controllers.values())
        return [*(hub.controller for hub in self.hubs), *in_members]

    @property
    def last_write(self) -> float:
        return max((session.cluster.last_write for session in self.roster.sessions), default=0.0)

    def runs_in_members(self, declaration: Declaration) -> bool:
        return isinstance(self.runners.get(declaration.reconciler.name), MemberRunner)

    def member_declarations(self) -> list[Declaration]:
        """What each reconciler watches and needs in a member."""
        return [
            runner.in_members if isinstance(runner, Hub) else runner.binding.declaration
            for runner in self.runners.values()
        ]

    def permissions(self) -> Iterator[Permission]:
        """What the provider needs at home."""
        events = functools.partial(
            Permission, group="", resource="events", verbs=("create", "patch")
        )
        if isinstance(self.provider, MemberSecrets):
            namespace = self.provider.namespace or self._home.connection.config.namespace
            verbs = ("list", "watch")
            yield Permission(group="", resource="secrets", verbs=verbs, namespace=namespace)
            yield events(namespace=namespace)
        for kind in self.provider.reads:
            yield Permission.of(kind, ("get", "list", "watch"))
            yield events(namespace="default" if kind.definition.scope == "Cluster" else None)

    async def run(self) -> None:
        """Runs in every replica until it is cancelled, so that a standby's caches are warm."""
        self._running = True
        try:
            async with anyio.create_task_group() as tasks:
                self.roster.open(tasks)
                tasks.start_soon(self._provide)
                while True:
                    await anyio.sleep(_REVIEW_SECONDS)
                    self.review()
        finally:
            self.reporter.close()

    def review(self) -> None:
        """Act on what has changed in the members' states."""
        self.roster.restart_broken()
        for session in self.roster.sessions:
            session.connection.tick()
        for hub in self.hubs:
            hub.review()
        self.reporter.review()

    async def flush_events(self) -> None:
        await flush_events(self.roster.sessions)

    async def catch_up(self) -> None:
        """Return once the cache of each member that works has all that was written before."""

        async def until_blocked(session: Session, scope: anyio.CancelScope) -> None:
            while not (session.ending or session.obstacle(session.watches)):  # noqa: ASYNC110
                await anyio.sleep(0.02)
            scope.cancel()

        async def catch_up(session: Session) -> None:
            async with anyio.create_task_group() as race:
                race.start_soon(until_blocked, session, race.cancel_scope)
                with suppress(ApiError):
                    await session.cluster.cache.catch_up()
                race.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            for session in self.roster.sessions:
                tasks.start_soon(catch_up, session)

    async def _provide(self) -> None:
        backoff = Backoff(0.2, 10.0)

        def publish(members: Iterable[Member]) -> None:
            self.roster.publish(members)
            self.error = None

        async def run() -> None:
            await self.provider.run(Client(self._home, "ctrlpy"), publish)
            if not self.roster.known:
                raise RuntimeError("it returned without having called `publish`")

        while True:
            began = anyio.current_time()
            try:
                await supervised(lambda: contained(run), name="member provider")
                self.error = None
                return
            except Exception as error:
                self.error = f"the provider of the members failed: {describe_failure(error)}"
                trace = not is_expected(error)
                log.error("member provider failed", error=describe_failure(error), exc_info=trace)
            if anyio.current_time() - began > 60:
                backoff.reset()
            await anyio.sleep(backoff.next())

    def _furnish(self, session: Session) -> None:
        for runner in self.runners.values():
            runner.furnish(session)

    def _session(self, name: str) -> Session | None:
        """Where the caller works for this reconciler. None is home, as in `setup` or a lifespan."""
        if not (self._running and isinstance(self.runners[name], MemberRunner)):
            return None
        if session := current_session.get():
            return session
        raise NoMember(
            f"{name} runs in every member, and this call belongs to none: make it in a pass, task, "
            "source or map function, and start a thread with contextvars.copy_context().run"
        )

    def _client(self, name: str, field_manager: str) -> Client:
        if session := self._session(name):
            return session.client(name, field_manager)
        if isinstance(hub := self.runners.get(name), Hub):
            client = hub.controller.client
            return client if field_manager == name else client.with_field_manager(field_manager)
        return Client(self._home, field_manager)

    def _sink(self, name: str) -> EventSink:
        session = self._session(name)
        return session.events if session else self._events
