"""Finds keys whose passes keep writing without getting anywhere, and slows them down.

Speed alone proves nothing, since honest work can be fast. A write is futile if it:

- reverts: it sets a field again that someone else has changed since our last write;
- echoes: it changes a field again in a pass that only our last writes can have caused;
- stamps: it changes nothing but times, and so does every other write of its pass.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from ctrlpy.cache.entry import Entry
from ctrlpy.context import WriteResult
from ctrlpy.controller.causes import Cause
from ctrlpy.model import Request
from ctrlpy.model.changes import FieldChange, Path, dotted, managers_of
from ctrlpy.telemetry import metrics

_STREAK = 10
_REVERT_WINDOW = 60.0
_SPIN_WINDOW = 5.0
"""Shorter, so that a heartbeat or a backoff that writes the time is left alone."""
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_WARN_AGAIN_AFTER = 600.0
_MOST_KEYS = 1000
_MOST_FIELDS = 32
_MOST_SERIES = 50
"""Fields and managers are named by whoever writes the objects, so their number has no bound."""
_WHOLE: Path = ()
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d|\b1\d{9}")


class Diagnosis(NamedTuple):
    """Which fields a hot loop keeps writing, and who reverts them."""

    kind: str
    object: Request
    fields: tuple[str, ...]
    rival: str | None
    """The field manager that reverts them. Empty if there is one but it left no name."""
    member: str = ""

    def __str__(self) -> str:
        what = f"passes keep writing {', '.join(self.fields)} of {self.kind} {self.object}"
        what += self.member and f" in {self.member}"
        if self.rival is None:
            return f"{what}, with a new value each time"
        rival = f"the field manager {self.rival!r}" if self.rival else "another writer"
        return f"{what}, which {rival} keeps reverting"


@dataclass(slots=True)
class _Trail:
    """What one key's recent passes wrote."""

    written: dict[tuple[str, Request, str], dict[Path, int]] = field(default_factory=dict)
    """For each object of the last pass that wrote, a hash of each value that it set."""
    seen_at: float = 0.0
    echoing: bool = False
    generation: int | None = None
    futile_at: list[float] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    pause: float = 0.0
    not_before: float = 0.0
    warned_at: float | None = None


class HotLoops:
    """Looks at the writes of each pass, and says how long a key that is in a loop must wait."""

    def __init__(self) -> None:
        self._trails: OrderedDict[Request, _Trail] = OrderedDict()
        self._series: set[tuple[str, str, str]] = set()

    def count(self, controller: str, found: Diagnosis) -> None:
        """Add a hot loop to the metrics."""
        series = (found.kind, found.fields[0], found.rival or "")
        if series not in self._series and len(self._series) >= _MOST_SERIES:
            series = (found.kind, "other", "")
        self._series.add(series)
        metrics.HOT_LOOPS.labels(controller, *series).inc()

    def diagnoses(self) -> dict[Request, Diagnosis]:
        recent = time.monotonic() - _REVERT_WINDOW
        trails = self._trails.items()
        return {key: t.diagnosis for key, t in trails if t.diagnosis and t.not_before > recent}

    def wait(self, key: Request, generation: int | None) -> float:
        """Seconds that this key must still wait. An edit of its spec, or its deletion, need not."""
        trail = self._trails.get(key)
        if not (trail and trail.diagnosis) or generation is None:
            return 0.0
        disputed = trail.diagnosis.rival is not None and trail.diagnosis.object == key
        if generation != trail.generation and not disputed:
            return 0.0
        return max(trail.not_before - time.monotonic(), 0.0)

    def observe(
        self, entry: Entry, causes: Sequence[str], writes: Sequence[WriteResult]
    ) -> Diagnosis | None:
        """Take a pass over the object `entry`. Returns what to warn of, if anything."""
        key = entry.key
        # A response can also show someone's edit in mid-pass, which must still count as an edit.
        raised = sum(w.raised_generation for w in writes if w.after and w.after.uid == entry.uid)
        writes = [e for e in writes if e.after and (e.changes or e.outcome == "created")]
        trail = self._trails.pop(key, None)
        if trail is None and not writes:
            return None
        trail = self._trails[key] = trail or _Trail()
        trail.seen_at = time.monotonic()
        self._forget_old(trail.seen_at - _REVERT_WINDOW - _LONGEST_PAUSE)
        edited = entry.generation != trail.generation
        found = _futile(trail, writes, causes, edited) if trail.written else None
        trail.generation = entry.generation + raised
        if writes:
            trail.written = {}
            for write in writes:
                trail.written.setdefault(write.subject, {}).update(_fingerprints(write))
            trail.echoing = any(write.raised_generation for write in writes)
        if found:
            return _count(trail, found)
        if writes or trail.diagnosis:
            trail.futile_at, trail.diagnosis, trail.pause = [], None, 0.0
        return None

    def _forget_old(self, before: float) -> None:
        """A key that has been quiet for that long is in no loop."""
        trails = self._trails
        while len(trails) > _MOST_KEYS or next(iter(trails.values())).seen_at < before:
            trails.popitem(last=False)


def _count(trail: _Trail, found: Diagnosis) -> Diagnosis | None:
    now = time.monotonic()
    window = _SPIN_WINDOW if found.rival is None else _REVERT_WINDOW
    trail.futile_at = [*trail.futile_at[1 - _STREAK :], now]
    ongoing = trail.diagnosis and now - trail.not_before < _REVERT_WINDOW
    if not ongoing and (len(trail.futile_at) < _STREAK or now - trail.futile_at[0] > window):
        return None
    trail.diagnosis = found
    trail.pause = min(trail.pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
    trail.not_before = now + trail.pause
    if ongoing or (trail.warned_at is not None and now - trail.warned_at < _WARN_AGAIN_AFTER):
        return None
    trail.warned_at = now
    return found


def _futile(
    trail: _Trail, writes: Sequence[WriteResult], causes: Sequence[str], edited: bool
) -> Diagnosis | None:
    again = [(write, trail.written.get(write.subject, {})) for write in writes]
    for write, last in again:
        if write.outcome == "created" and last:
            return _diagnosis(write, [_WHOLE], rival="")
        # Without the earlier state, all that is known is what we wrote.
        changes = write.changes if write.before else ()
        if reverted := [c.path for c in changes if last.get(c.path, _hash(c.old)) != _hash(c.old)]:
            return _diagnosis(write, reverted, rival=_rival(write, reverted))
    ours = all(isinstance(cause, Cause) and cause.subject in trail.written for cause in causes)
    echoes = trail.echoing and ours and not edited
    stamps = all(e.changes and all(map(_is_time, e.changes)) for e in writes)
    for write, last in again if echoes or stamps else ():
        if repeated := [change.path for change in write.changes if change.path in last]:
            return _diagnosis(write, repeated, rival=None)
    return None


def _diagnosis(write: WriteResult, paths: Sequence[Path], *, rival: str | None) -> Diagnosis:
    fields = tuple(dotted(path) or "the whole" for path in paths[:5])
    return Diagnosis(write.kind, write.key, fields, rival, write.member)


def _rival(write: WriteResult, paths: Sequence[Path]) -> str:
    assert write.before is not None
    before = msgspec.json.decode(write.before.raw)
    names = (name for path in paths for name in managers_of(before, path))
    return next((name for name in names if name != write.field_manager), "")


def _fingerprints(write: WriteResult) -> dict[Path, int]:
    return {c.path: _hash(c.new) for c in write.changes[:_MOST_FIELDS]} or {_WHOLE: 0}


def _hash(value: Any) -> int:
    return hash(repr(value) if isinstance(value, dict | list) else value)


def _is_time(change: FieldChange) -> bool:
    return isinstance(change.new, str | int | float) and bool(_TIME.search(str(change.new)[:200]))
