"""Keeps one store equal to the server: list, then watch, and list again when history is lost.

Handlers run on the informer's task, in the order of the changes, and must neither wait nor raise.
They hear only what the watch and the lists say, never the writes laid over the store.
"""

import dataclasses
import enum
import re
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

import anyio
import anyio.lowlevel
import msgspec

from ctrlpy.cache.dropping import without
from ctrlpy.cache.entry import Entry, read_entry, read_event, read_header, version_number
from ctrlpy.cache.listing import Query, accept, list_pages
from ctrlpy.cache.signal import Signal
from ctrlpy.cache.store import Store
from ctrlpy.model import Request
from ctrlpy.rest import (
    ApiError,
    Backoff,
    Connection,
    ConnectionFailed,
    Expired,
    NotFound,
    Unavailable,
    error_from_status,
)
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_LONGEST_STRETCH = 0.02
"""Seconds of work after which other tasks get the event loop."""
_MOST_DOUBTS = 50
"""Past this many, one list is cheaper than a request for each."""
_MOST_DELETED = 64
_MOST_FRUITLESS = 3
"""After this many failures with no event between them, the watch cannot get past its position."""
_SHORTEST_WATCH = 0.9
"""Seconds. A watch that the server ends sooner is not renewed at once, or we would spin."""


class Origin(enum.Enum):
    """How a change became known. A list can fold several changes into one."""

    FIRST_LIST = enum.auto()
    RELIST = enum.auto()
    WATCH = enum.auto()


class Change(NamedTuple):
    """`old` and `new` are the same object: a replacement comes as a deletion and a creation."""

    old: Entry | None
    new: Entry | None
    origin: Origin

    @property
    def subject(self) -> Entry:
        """The latest state of the object that changed."""
        entry = self.new or self.old
        assert entry is not None
        return entry


class State(enum.Enum):
    """How far an informer's store can be trusted."""

    STARTING = enum.auto()
    """The first list has not arrived. Readers wait, and a failed list is tried again."""
    WATCHING = enum.auto()
    """The store holds a whole list, and follows the watch. A broken watch is resumed, or replaced
    by a list if its history is lost. Readers go on meanwhile with the last known state."""
    OUTDATED = enum.auto()
    """The store is known to be behind, or a list is being swapped in. Readers wait for it."""


class Informer:
    """Lists and watches one kind, in one namespace or in all, and keeps the result in a `Store`.

    It calls its handler for each change. `State` says when the store can be read.
    """

    def __init__(
        self,
        connection: Connection,
        query: Query,
        handler: Callable[[Change], None],
        signal: Signal,
        on_rewind: Callable[[], None],
        irregular: set["Informer"],
    ) -> None:
        """`on_rewind` is called on finding that the server has gone back to an earlier state.

        The informer adds itself to `irregular` whenever it stops being `regular`.
        """
        self._irregular = irregular
        irregular.add(self)
        self.query = query
        self.store = Store(on_doubt=lambda: irregular.add(self))
        self.state = State.STARTING
        self.ordered = True
        """False once the server has given a version that is not a number."""
        self.error: Exception | None = None
        """Why the store is falling behind. A single interruption does not count."""
        self._connection = connection
        self._handler = handler
        self._signal = signal
        self._on_rewind = on_rewind
        self._resume_from: str | None = None
        self._failures = 0
        self._fruitless = 0
        self._invalidated_at = 0
        self._deleted: deque[str] = deque(maxlen=_MOST_DELETED)
        """The UIDs of the objects whose deletion the watch has delivered last."""
        self._watching = anyio.CancelScope()
        self._asking = anyio.Lock(fast_acquire=True)

    @property
    def current(self) -> bool:
        """Whether the store holds a whole list that no `invalidate` has outdated."""
        return self.state is State.WATCHING

    @property
    def synced(self) -> bool:
        return self.state is not State.STARTING

    @property
    def regular(self) -> bool:
        """Whether the store can be read as it is."""
        return self.current and self.ordered and not self.store.doubts

    def note_unordered(self) -> None:
        self.ordered = False
        self._irregular.add(self)

    def invalidate(self) -> None:
        """Make readers wait for a list that begins after this call."""
        self._invalidated_at = self.store.now()
        self._close_to_readers()
        self._watching.cancel()

    def skip_to(self, position: int) -> None:
        """The objects were the same at that later version, so the events until then are stale.

        They could show, for a moment, an object that was created and deleted in between.
        """
        self.store.advance(position)
        self._resume_from = self._resume_from and str(position)
        self._watching.cancel()

    def note_seen(self, entry: Entry) -> None:
        """A response has shown this object, so the handler must hear if it has vanished."""
        if not (self.synced and self.ordered and self.query.labels.matches(entry.labels)):
            return
        if entry.gvk != self.query.resource.gvk:
            entry = msgspec.structs.replace(entry, gvk=self.query.resource.gvk)
        if entry.version > self.store.position:
            self.store.expect(entry)
        elif not self.query.fields:
            observed = self.store.observed.get(entry.key)
            if observed is None or observed.uid != entry.uid:
                # The response was so late that a list may have skipped the object's whole life.
                self._announce(entry, observed, Origin.RELIST)

    def note_removed(self, key: Request, uid: str, version: int | None) -> None:
        """A response has shown that this object is gone. Its event may have come first."""
        if uid not in self._deleted:
            self.store.removed(key, uid, version)

    async def catch_up(self) -> None:
        """Wait until the watch has delivered the server's present state, without disturbing it."""
        query = dataclasses.replace(self.query, metadata_only=True)
        while True:
            pages = list_pages(self._connection, query)
            try:
                listed = [(entries, version) async for entries, version in pages]
            except NotFound:
                return
            latest = {entry.key: entry.version for entries, _ in listed for entry in entries}
            taken_at = version_number(listed[-1][1])
            for _ in range(20):
                observed = self.store.observed
                if self.store.position >= max(latest.values(), default=0) and all(
                    key in latest or entry.version > taken_at for key, entry in observed.items()
                ):
                    return
                await anyio.sleep(0.02)

    async def clear_doubts(self) -> None:
        """Ask the server about the objects that writes have left in an unknown state."""
        async with self._asking:
            began, keys = self.store.now(), list(self.store.doubts)
            if len(keys) > _MOST_DOUBTS:
                self.invalidate()
                return
            for key in keys:
                await self._look_up(key)
            self.store.clear_doubts(keys, began=began)

    async def run(self) -> None:
        """Runs until cancelled. Raises `NotFound` when the kind is no longer served."""
        backoff = Backoff(0.1, 4.0)
        while True:
            started = time.monotonic()
            try:
                if self._resume_from is None or not self.current:
                    await self._list()
                with anyio.CancelScope() as self._watching:
                    if self.current:
                        await self._watch_or_poll()
            except NotFound:
                raise
            except Exception as error:
                self._note_failure(error)
                if time.monotonic() - started > 5 and not self.error:
                    backoff.reset()
                told = (isinstance(error, ApiError) and error.retry_after) or 0.0
                await anyio.sleep(told + backoff.next())
            else:
                self._fruitless = 0
                if time.monotonic() - started > _SHORTEST_WATCH:
                    backoff.reset()
                elif self.current:
                    await anyio.sleep(backoff.next())

    def _close_to_readers(self) -> None:
        self.state = State.OUTDATED if self.synced else State.STARTING
        self._irregular.add(self)

    def _note_failure(self, error: Exception) -> None:
        self._failures += 1
        kind = self.query.resource.gvk.kind
        metrics.WATCH_RESTARTS.labels(kind, type(error).__name__).inc()
        # A server that could not be reached may come back with another history.
        unreachable = isinstance(error, ConnectionFailed) and self._failures > 1
        # A list would only add to the load of a server that asks for less.
        self._fruitless += isinstance(error, Unavailable) and error.code != 429
        stuck = self._fruitless >= _MOST_FRUITLESS
        if unreachable or stuck or isinstance(error, Expired) or not isinstance(error, ApiError):
            self._resume_from, self._fruitless = None, 0
        if self._failures == 1 and isinstance(error, Expired | Unavailable):
            log.debug("watch interrupted", watch=str(self.query), error=str(error))
            return
        if type(error) is not type(self.error) or self._failures % 20 == 0:
            unexpected = not isinstance(error, ApiError)
            log.warning("watch failing", watch=str(self.query), error=error, exc_info=unexpected)
        self.error = error
        self._signal.notify()

    async def _list(self) -> None:
        began, listed, resource_version = self.store.now(), {}, ""
        async for entries, resource_version in list_pages(self._connection, self.query):  # noqa: B007
            for entry in entries:
                listed[entry.key] = self.store.unchanged(entry)
        position = version_number(resource_version)
        if position < 0:
            self.note_unordered()
        if self.current and 0 <= position < self.store.position:
            # Other kinds are outdated too, and no pass may mix the two histories.
            log.warning("the server's resource versions went back", watch=str(self.query))
            self._on_rewind()
        self._deleted.clear()
        origin = Origin.RELIST if self.synced else Origin.FIRST_LIST
        self._close_to_readers()
        pause_at = time.monotonic() + _LONGEST_STRETCH
        for old, new in self.store.replace(listed, position, began=began):
            if old is not new:
                self._announce(old, new, origin)
            if time.monotonic() > pause_at:
                await anyio.lowlevel.checkpoint()
                pause_at = time.monotonic() + _LONGEST_STRETCH
        self._resume_from = resource_version
        self.state = State.WATCHING if began > self._invalidated_at else State.OUTDATED
        self._signal.notify()

    async def _watch_or_poll(self) -> None:
        """For a kind that cannot be watched, wait until it is time for the next list."""
        try:
            if self.query.resource.watchable:
                await self._watch()
                return
        except ApiError as error:
            if error.code != HTTPStatus.METHOD_NOT_ALLOWED:
                raise
        self._note_recovery()
        self._resume_from = None
        await anyio.sleep(self._connection.timers.watch)

    async def _watch(self) -> None:
        action = f"watch {self.query}"
        async with self._connection.watch(
            self.query.path,
            action=action,
            params=self.query.params | {"resourceVersion": self._resume_from or ""},
            accept=accept(metadata_only=self.query.metadata_only),
        ) as stream:
            if self._failures:
                await self._check_history()
                self._note_recovery()
            async for lines in stream:
                if self._watching.cancel_called:
                    return
                for line in lines:
                    self._take(line, action)
        self.store.advance(self.store.position)
        if self.store.doubts:
            await self.clear_doubts()

    async def _check_history(self) -> None:
        """A server restored from a backup accepts a watch from its future, and stays silent."""
        query = dataclasses.replace(self.query, metadata_only=True)
        async for _, resource_version in list_pages(self._connection, query, page_size=1):
            if self.ordered and version_number(resource_version) < self.store.position:
                raise Expired(f"watch {self.query}: the server's resource versions went back")
            return

    def _note_recovery(self) -> None:
        if self.error:
            log.info("watch recovered", watch=str(self.query))
        self._failures, self.error = 0, None
        self._signal.notify()

    def _take(self, line: bytes, action: str) -> None:
        event = read_event(line)
        raw = bytes(event.object)
        if event.type == "ERROR":
            raise error_from_status(msgspec.json.decode(raw), action)
        header = read_header(raw)
        if event.type == "BOOKMARK":
            self.store.advance(version_number(header.resource_version))
        else:
            server = self._connection.config.server
            raw = without(raw, self.query.dropped)
            entry = read_entry(self.query.resource.gvk, raw, header, server=server)
            deleted = event.type == "DELETED"
            old = self.store.observe(entry, deleted=deleted)
            if deleted:
                # With a selector, the event may only mean that the object no longer matches.
                if entry.uid and not (self.query.labels or self.query.fields):
                    self._deleted.append(entry.uid)
                self._announce(old or entry, None, Origin.WATCH)
            else:
                self._announce(old, entry, Origin.WATCH)
        if self.store.position < 0:
            self.note_unordered()
        self._resume_from, self._fruitless = header.resource_version, 0

    def _announce(self, old: Entry | None, new: Entry | None, origin: Origin) -> None:
        if old and new and old.uid != new.uid:
            self._handler(Change(old, None, origin))
            old = None
        self._handler(Change(old, new, origin))

    async def _look_up(self, key: Request) -> None:
        # A list, unlike a get, also says at which version the object was absent.
        name = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", key.name)
        fields = ",".join(filter(None, (self.query.fields, name)))
        query = dataclasses.replace(self.query, namespace=key.namespace or None, fields=fields)
        found, version = None, 0
        async for entries, resource_version in list_pages(self._connection, query):
            found, version = entries[0] if entries else found, version_number(resource_version)
        if found:
            self.store.written(found)
            self.note_seen(found)
        else:
            self.store.absent(key, version)
