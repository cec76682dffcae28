"""Kubernetes Events. Recording one never waits and never fails: a background task sends it."""

import asyncio
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import anyio
import msgspec

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.signal import Signal
from ctrlpy.context import current_pass, write_guard
from ctrlpy.model import GroupVersionKind, Request, Resource
from ctrlpy.rest import AlreadyExists, ApiError, Connection, NotFound, Unavailable
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_MOST_REMEMBERED = 4096
_LONGEST_MESSAGE = 1024
_REPEAT_INTERVAL = 10.0
"""Seconds between updates of one Event's count."""
_BURST = 25
_REFILL_INTERVAL = 60.0
"""Past the burst, one object gets one new Event in this many seconds."""
_ATTEMPTS = 10


class Occurrence(NamedTuple):
    """What an Event says. Equal occurrences are counted in one Event."""

    source: str
    gvk: GroupVersionKind
    key: Request
    uid: str
    type: str
    reason: str
    message: str


@dataclass(slots=True)
class _Series:
    """The Event that stands for all equal occurrences, and how far it has been sent."""

    name: str
    first: str
    last: str = ""
    count: int = 0
    stored: bool = False
    failures: int = 0
    not_before: float = 0.0
    guard: Callable[[], None] | None = None


class Events:
    """Records Kubernetes Events about objects. A reconciler has one as `self.events`.

    Its methods neither wait nor fail, as a background task sends the Event. Repeats are folded
    into one Event with a count. An object gets 25 distinct Events, and then one a minute.
    """

    def __init__(self, _sink: "EventSink", _source: str, /) -> None:
        self._sink = _sink
        self._source = _source

    def normal(self, obj: Resource, reason: str, message: str) -> None:
        """Record that something expected happened to `obj`.

        Args:
            reason: One word in CamelCase for programs to match, such as `Scaled`.
            message: For people. It is cut off after 1024 characters.
        """
        self._sink.record(self._source, obj, "Normal", reason, message)

    def warning(self, obj: Resource, reason: str, message: str) -> None:
        """Like `normal`, for something that may need attention."""
        self._sink.record(self._source, obj, "Warning", reason, message)


class EventSink:
    """Collects the Events of all reconcilers, limits their rate and sends them in the
    background.
    """

    def __init__(self, connection: Connection, *, discard: bool = False) -> None:
        self._discard = discard
        self._connection = connection
        self._series: OrderedDict[Occurrence, _Series] = OrderedDict()
        self._unsent: dict[Occurrence, _Series] = {}
        self._busy_until: OrderedDict[str, float] = OrderedDict()
        self._added = Signal()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._last_refusal: type | None = None

    def record(
        self, source: str, about: Resource | Entry, type: str, reason: str, message: str
    ) -> None:
        if type == "Warning" and (running := current_pass.get()):
            running.warned = True
        if self._discard:
            return
        uid = about.uid if isinstance(about, Entry) else about.metadata.uid
        message = str(message)[:_LONGEST_MESSAGE]
        occurrence = Occurrence(source, about.gvk, about.key, uid, type, reason, message)
        if self._loop and threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self._add, occurrence)
        else:
            self._add(occurrence)

    def _add(self, occurrence: Occurrence) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if (series := self._series.get(occurrence)) is None:
            if not self._admit(occurrence.uid):
                metrics.EVENTS_DROPPED.inc()
                return
            prefix = "".join(c if c.isalnum() else "-" for c in occurrence.key.name.lower()[:200])
            name = f"{prefix.strip('-') or 'event'}.{uuid.uuid4().hex[:16]}"
            series = self._series[occurrence] = _Series(name, first=now)
        self._series.move_to_end(occurrence)
        series.count, series.last, series.guard = series.count + 1, now, write_guard.get()
        self._unsent[occurrence] = series
        if len(self._series) > _MOST_REMEMBERED:
            oldest, _ = self._series.popitem(last=False)
            if self._unsent.pop(oldest, None):
                metrics.EVENTS_DROPPED.inc()
        self._added.notify()

    async def run(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        while True:
            await self._added.until(lambda: self._unsent)
            await self.send(due_by=time.monotonic())
            await anyio.sleep(0.1)

    async def send(self, *, due_by: float) -> None:
        for occurrence, series in list(self._unsent.items()):
            if series.not_before > due_by:
                continue
            count = series.count
            try:
                await self._store(occurrence, series)
                series.failures, self._last_refusal = 0, None
            except Exception as error:
                series.failures += 1
                if isinstance(error, Unavailable) and series.failures < _ATTEMPTS:
                    series.not_before = time.monotonic() + series.failures
                    continue
                metrics.EVENTS_DROPPED.inc()
                if type(error) is not self._last_refusal and not _namespace_is_ending(error):
                    log.warning("cannot record an Event", reason=occurrence.reason, error=error)
                    self._last_refusal = type(error)
            series.not_before = time.monotonic() + _REPEAT_INTERVAL
            if series.count == count:
                self._unsent.pop(occurrence, None)

    def _admit(self, uid: str) -> bool:
        """A message that differs every time, such as one with a time in it, must not flood etcd."""
        now = time.monotonic()
        busy_until = max(self._busy_until.pop(uid, now), now)
        admitted = busy_until - now <= (_BURST - 1) * _REFILL_INTERVAL
        self._busy_until[uid] = busy_until + _REFILL_INTERVAL * admitted
        if len(self._busy_until) > _MOST_REMEMBERED:
            self._busy_until.popitem(last=False)
        return admitted

    async def _store(self, occurrence: Occurrence, series: _Series) -> None:
        path = f"/api/v1/namespaces/{occurrence.key.namespace or 'default'}/events"

        async def request(method: str, path: str, content_type: str, body: dict[str, Any]) -> None:
            await self._connection.request(
                method,
                path,
                action=f"record an Event for {occurrence.gvk.kind} {occurrence.key}",
                body=msgspec.json.encode(body),
                content_type=content_type,
                repeatable=True,
                before_send=series.guard,
            )

        async def update() -> None:
            merge_patch = "application/merge-patch+json"
            await request("PATCH", f"{path}/{series.name}", merge_patch, _tally(series))

        if series.stored:
            try:
                await update()
                return
            except NotFound:
                # The server removes an Event after an hour, by default.
                series.stored = False
        try:
            await request("POST", path, "application/json", _event(occurrence, series))
        except AlreadyExists:
            # An attempt whose answer never came has stored it, maybe with a lower count.
            await update()
        series.stored = True


def _namespace_is_ending(error: Exception) -> bool:
    """Such a namespace takes no new Event, which is routine for a reconciler that finalizes."""
    if not isinstance(error, ApiError):
        return False
    causes = {cause.get("reason") for cause in error.details.get("causes") or ()}
    is_gone = isinstance(error, NotFound) and error.details.get("kind") == "namespaces"
    return is_gone or "NamespaceTerminating" in causes


def _event(occurrence: Occurrence, series: _Series) -> dict[str, Any]:
    return {
        "metadata": {"name": series.name},
        "involvedObject": {
            "apiVersion": occurrence.gvk.api_version,
            "kind": occurrence.gvk.kind,
            "namespace": occurrence.key.namespace,
            "name": occurrence.key.name,
            "uid": occurrence.uid,
        },
        "type": occurrence.type,
        "reason": occurrence.reason,
        "message": occurrence.message,
        "source": {"component": occurrence.source},
        "reportingComponent": occurrence.source,
        "firstTimestamp": series.first,
        **_tally(series),
    }


def _tally(series: _Series) -> dict[str, Any]:
    return {"count": series.count, "lastTimestamp": series.last}
