"""One watched kind: finds the version that is served, and runs an informer per namespace."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import anyio

from ctrlpy.cache.index import Indexer
from ctrlpy.cache.informer import Change, Informer, Origin
from ctrlpy.cache.listing import Query
from ctrlpy.cache.signal import Signal
from ctrlpy.model import GroupVersionKind, Selector
from ctrlpy.rest import ApiResource, Connection, Discovery, KindNotServed, NotFound
from ctrlpy.rest.backoff import Backoff
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_SLOWEST_POLL = 4.0
"""Seconds between looks for a kind that is absent. Discovery needs no rights over CRDs."""
_UPGRADE_POLL = 20.0
"""Seconds between looks for a version that is preferred to the one in use."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchScope:
    versions: tuple[GroupVersionKind, ...]
    """In order of preference."""
    namespace: str | None = None
    labels: Selector = field(default_factory=Selector)
    fields: str = ""
    metadata_only: bool = False

    def __str__(self) -> str:
        versions = " or ".join(gvk.api_version for gvk in self.versions)
        return f"{self.versions[0].kind} ({versions})"


class Watch:
    def __init__(
        self,
        connection: Connection,
        discovery: Discovery,
        scope: WatchScope,
        namespaces: Sequence[str],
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
        self.handlers: list[Callable[[Change], None]] = []
        self.indexers: dict[Hashable, Indexer] = {}
        self._connection = connection
        self._discovery = discovery
        self._namespaces = [scope.namespace] if scope.namespace else namespaces
        self._state = state
        self._on_rewind = on_rewind
        self._error: Exception | None = None
        self._closed = False

    @property
    def synced(self) -> bool:
        return bool(self.informers) and all(each.synced for each in self.informers.values())

    @property
    def current(self) -> bool:
        return bool(self.informers) and all(each.current for each in self.informers.values())

    @property
    def error(self) -> Exception | None:
        errors = (self._error, *(informer.error for informer in self.informers.values()))
        return next(filter(None, errors), None)

    async def wait_readable(self) -> None:
        """Return once the stores show every write of this process, or the kind is absent."""
        while not (self.absent or self._closed):
            if not self.current:
                await self._state.until(lambda: self.absent or self._closed or self.current)
            elif doubting := [each for each in self.informers.values() if each.store.doubts]:
                await doubting[0].clear_doubts()
            else:
                return

    def close(self) -> None:
        """Once `run` has ended: let waiting readers go, with nothing here for them to read."""
        self._closed, self.informers, self.resource = True, {}, None
        self._state.notify()

    async def run(self) -> None:
        while True:
            resource = await self._wait_until_served()
            try:
                await self._inform(resource)
            except* NotFound:
                log.info("no longer served", kind=str(resource.gvk))
            self._discovery.forget(resource.gvk)
            gone, self.informers, self.resource = self.informers, {}, None
            self._state.notify()
            for informer in gone.values():
                for entry in informer.store.observed.values():
                    self._dispatch(Change(entry, None, Origin.RELIST))
            await anyio.sleep(0.2)

    async def _inform(self, resource: ApiResource) -> None:
        """Run the informers until a preferred version appears."""
        scope = self.scope
        namespaces: Sequence[str | None] = self._namespaces if resource.namespaced else ()
        for namespace in namespaces or (None,):
            query = Query(resource, namespace, scope.labels, scope.fields, scope.metadata_only)
            informer = Informer(
                self._connection, query, self._dispatch, self._state, self._on_rewind
            )
            for indexer in self.indexers.values():
                informer.store.index(indexer)
            self.informers[namespace] = informer
        self.resource, self.absent = resource, False
        self._state.notify()
        async with anyio.create_task_group() as tasks:
            for informer in self.informers.values():
                tasks.start_soon(informer.run, name=f"watch {informer.query}")
            if preferred := scope.versions[: scope.versions.index(resource.gvk)]:
                await self._wait_for_upgrade(preferred)
                tasks.cancel_scope.cancel()

    async def _wait_until_served(self) -> ApiResource:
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
                self.absent = True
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
