"""One watched kind: finds the version that is served, and runs an informer per namespace."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from ctrlpy.cache.dropping import FieldPath
from ctrlpy.cache.entry import Entry
from ctrlpy.cache.index import Indexer
from ctrlpy.cache.informer import Change, Informer, Origin
from ctrlpy.cache.listing import Query
from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.cache.signal import Signal
from ctrlpy.model import GroupVersionKind, Request, Selector
from ctrlpy.rest import (
    ApiError,
    ApiResource,
    Backoff,
    Connection,
    Discovery,
    Forbidden,
    KindNotServed,
    NotFound,
    Unavailable,
)
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_SLOWEST_POLL = 4.0
"""Seconds between looks for a kind that is absent. Discovery needs no rights over CRDs."""
_UPGRADE_POLL = 20.0
"""Seconds between looks for a version that is preferred to the one in use."""
ABSENCE_GRACE = 30.0
"""Seconds for which a kind that had objects must stay unknown before it counts as absent.

Deleting a CRD deletes its objects first. So a 404 while we hold some is more likely to come from
an API server that does not know the CRD yet.
"""


class CacheStopped(Unavailable):
    """A read would have to wait for a list, and the manager has stopped listing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchScope:
    """What a controller asks to watch. Controllers with equal scopes share one `Watch`."""

    versions: tuple[GroupVersionKind, ...]
    """In order of preference."""
    namespace: str | None = None
    labels: Selector = field(default_factory=Selector)
    fields: str = ""
    metadata_only: bool = False
    dropped: tuple[FieldPath, ...] = ()

    def __str__(self) -> str:
        versions = " or ".join(gvk.api_version for gvk in self.versions)
        return f"{self.versions[0].kind} ({versions})"


class Watch:
    """Runs the informers for one scope, and passes their changes on to its handlers.

    It waits while the kind is not installed, and moves to a preferred version when that appears.
    """

    def __init__(
        self,
        connection: Connection,
        discovery: Discovery,
        scope: WatchScope,
        namespaces: Namespaces,
        state: Signal,
        on_rewind: Callable[[], None],
    ) -> None:
        self.scope = scope
        self.resource: ApiResource | None = None
        """The version in use."""
        self.absent = False
        """True while the server is known to serve none of the versions."""
        self.informers: dict[str | None, Informer] = {}
        """By namespace, or under None the one informer for all."""
        self.joining: dict[str | None, Informer] = {}
        """Those of newly selected namespaces, kept apart until listed so as to hold up no other."""
        self.handlers: list[Callable[[Change], None]] = []
        self.on_left: list[Callable[[], None]] = []
        """Called when selected namespaces have left."""
        self.indexers: dict[Hashable, Indexer] = {}
        self._connection = connection
        self._discovery = discovery
        self._namespaces = namespaces
        self._stops: dict[str | None, anyio.CancelScope] = {}
        self._flagged: set[Informer] = set()
        """Holds every informer that is not regular, so that a read need not look at all."""
        self._state = state
        self._on_rewind = on_rewind
        self._error: Exception | None = None
        self._closed = self._abandoned = False

    @property
    def synced(self) -> bool:
        return bool(self.resource) and all(i.synced or self._is_stuck(i) for i in self._irregular())

    @property
    def current(self) -> bool:
        return bool(self.resource) and (
            not self._flagged or all(i.current or self._is_stuck(i) for i in self._irregular())
        )

    @property
    def ordered(self) -> bool:
        """False once the server has given a version that is not a number."""
        return not self._flagged or all(informer.ordered for informer in self._irregular())

    @property
    def error(self) -> Exception | None:
        informers, excused = self.all_informers(), self._namespaces.terminating
        errors = (each.error for each in informers if each.query.namespace not in excused)
        return self._error or next(filter(None, errors), None)

    def holds_back(self, namespace: str | None) -> bool:
        """Whether this namespace cannot be read from the cache now, although the others can."""
        informer = self.informers.get(namespace)
        return self._is_stuck(informer) if informer else namespace in self.joining

    def _irregular(self) -> list[Informer]:
        """Those of `informers` that are not regular."""
        found = []
        for informer in list(self._flagged):
            namespace = informer.query.namespace
            if self.informers.get(namespace) is informer and not informer.regular:
                found.append(informer)
            elif informer.regular or self.joining.get(namespace) is not informer:
                self._flagged.discard(informer)
        return found

    def _is_stuck(self, informer: Informer) -> bool:
        """Whether one namespace cannot be listed. The others then do not wait for it."""
        if informer.current or not (informer.error and informer.query.namespace):
            return False
        selected = self._namespaces.selector and not self.scope.namespace
        if selected and isinstance(informer.error, Forbidden):
            return True
        return any(each.current and not each.error for each in self.informers.values())

    def informer_for(self, namespace: str | None) -> Informer | None:
        return self.informers.get(None) or self.informers.get(namespace)

    def entry(self, key: Request) -> Entry | None:
        informer = self.informer_for(key.namespace)
        return informer.store.visible.get(key) if informer else None

    def entries(self) -> Iterator[Entry]:
        for informer in self.informers.values():
            yield from informer.store.visible.values()

    def all_informers(self) -> list[Informer]:
        return [*self.informers.values(), *self.joining.values()]

    async def wait_readable(self) -> None:
        """Return once the stores show every write of this process, or the kind is absent."""
        while (self._flagged or not self.resource) and not (self.absent or self._closed):
            if not self.current:
                await self._state.until(
                    lambda: self.absent or self._closed or self.current or self._abandoned
                )
                if self._abandoned:
                    raise CacheStopped(f"read {self.scope}: the manager is stopping")
            elif doubting := [i for i in self._irregular() if i.store.doubts and i.current]:
                try:
                    await doubting[0].clear_doubts()
                except ApiError:
                    if len(self.informers) == 1:
                        raise
                    # The reader may be another tenant's. A list shows whose trouble this is.
                    doubting[0].invalidate()
            else:
                return

    def abandon(self) -> None:
        """The cache has stopped. A pass that still cleans up must not wait for a list."""
        self._abandoned = True
        self._state.notify()

    def close(self) -> None:
        """Once `run` has ended: let waiting readers go, with nothing here for them to read."""
        self._closed, self.informers, self.resource = True, {}, None
        self._state.notify()

    async def run(self) -> None:
        absent_from = 0.0
        while True:
            resource = await self._wait_until_served(absent_from)
            try:
                await self._inform(resource)
            except* NotFound:
                log.info("no longer served", kind=str(resource.gvk))
            self._discovery.forget(resource.gvk)
            gone, self.informers, self.resource = self.informers, {}, None
            self.joining, self._stops = {}, {}
            self._state.notify()
            stores = [informer.store for informer in gone.values()]
            known = [entry for each in stores for entry in (each.observed | each.visible).values()]
            if known:
                absent_from = anyio.current_time() + ABSENCE_GRACE
            # Readers wait for the next list, so a pass that this starts finds what still exists.
            for entry in known:
                self._dispatch(Change(entry, None, Origin.RELIST))
            await anyio.sleep(0.2)

    async def _inform(self, resource: ApiResource) -> None:
        """Run the informers until a preferred version appears."""
        scope = self.scope
        own_scope = scope.namespace or not resource.namespaced
        if not own_scope:
            await self._namespaces.wait_known()
        first = [scope.namespace if resource.namespaced else None]
        async with anyio.create_task_group() as tasks:
            for namespace in first if own_scope else self._namespaces.current:
                self.informers[namespace] = self._start(tasks, resource, namespace)
            self.resource, self.absent = resource, False
            self._state.notify()
            if self._namespaces.selector and not own_scope:
                tasks.start_soon(self._follow_namespaces, tasks, resource)
            if preferred := scope.versions[: scope.versions.index(resource.gvk)]:
                await self._wait_for_upgrade(preferred)
                tasks.cancel_scope.cancel()

    def _start(self, tasks: TaskGroup, resource: ApiResource, namespace: str | None) -> Informer:
        def handle(change: Change) -> None:
            if self.informers.get(namespace) is informer:
                self._dispatch(change)

        async def run() -> None:
            with stop:
                await informer.run()

        scope = self.scope
        query = Query(
            resource, namespace, scope.labels, scope.fields, scope.metadata_only, scope.dropped
        )
        informer = Informer(
            self._connection, query, handle, self._state, self._on_rewind, self._flagged
        )
        for indexer in self.indexers.values():
            informer.store.index(indexer)
        stop = self._stops[namespace] = anyio.CancelScope()
        tasks.start_soon(run, name=f"watch {query}")
        return informer

    async def _follow_namespaces(self, tasks: TaskGroup, resource: ApiResource) -> None:
        def listed() -> list[str | None]:
            return [namespace for namespace, each in self.joining.items() if each.current]

        while True:
            await self._state.until(
                lambda: listed() or self._stops.keys() != set(self._namespaces.current)
            )
            # The objects of a namespace that leaves still exist, so no handler hears of them.
            for namespace in (left := self._stops.keys() - self._namespaces.current):
                self._stops.pop(namespace).cancel()
                self.informers.pop(namespace, None)
                self.joining.pop(namespace, None)
            for tell in self.on_left if left else ():
                tell()
            for namespace in set(self._namespaces.current) - self._stops.keys():
                self.joining[namespace] = self._start(tasks, resource, namespace)
            for namespace in listed():
                informer = self.informers[namespace] = self.joining.pop(namespace)
                for entry in informer.store.observed.values():
                    self._dispatch(Change(None, entry, Origin.FIRST_LIST))
            self._state.notify()

    async def _wait_until_served(self, absent_from: float) -> ApiResource:
        backoff = Backoff(0.2, _SLOWEST_POLL)
        while True:
            try:
                resource = await self._first_served(self.scope.versions)
            except Exception as error:
                if type(error) is not type(self._error):
                    log.warning("discovery failing", kind=str(self.scope), error=error)
                self._error = error
            else:
                self._error = None
                if resource:
                    return resource
                self.absent = anyio.current_time() >= absent_from
            self._state.notify()
            await anyio.sleep(backoff.next())

    async def _wait_for_upgrade(self, preferred: Sequence[GroupVersionKind]) -> None:
        backoff = Backoff(1.0, _UPGRADE_POLL)
        while True:
            await anyio.sleep(backoff.next())
            try:
                if await self._first_served(preferred):
                    return
            except Exception as error:
                # The version in use still works, and reports an outage itself.
                log.debug("discovery failing", kind=str(self.scope), error=error)

    async def _first_served(self, versions: Sequence[GroupVersionKind]) -> ApiResource | None:
        for gvk in versions:
            try:
                return await self._discovery.resolve(gvk)
            except KindNotServed:
                continue
        return None

    def _dispatch(self, change: Change) -> None:
        for handler in self.handlers:
            handler(change)
