"""A bounded record of recent passes. It names paths, never values."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import msgspec

from ctrlpy.context import Pass, WriteResult
from ctrlpy.model import Request
from ctrlpy.model.changes import dotted
from ctrlpy.workqueue import WorkItem

MOST_PASSES = 1000
"""For one controller. The objects that ran longest ago are forgotten first."""
MOST_PER_OBJECT = 10
_MOST_WRITES = 20
_MOST_PATHS = 12
_LONGEST_TEXT = 500


class WriteRecord(msgspec.Struct, gc=False, omit_defaults=True):
    """One write of a recorded pass."""

    verb: str
    kind: str
    object: str
    subresource: str | None
    outcome: str
    paths: tuple[str, ...]
    more_paths: int
    cluster: str = ""


class PassRecord(msgspec.Struct, gc=False):
    """What started a pass, what it wrote and how it ended."""

    id: str
    at: float
    """When it ended, in seconds since the epoch."""
    triggers: tuple[str, ...]
    queued_seconds: float
    running_seconds: float
    outcome: str
    error: str | None
    next_in_seconds: float | None
    writes: tuple[WriteRecord, ...]
    more_writes: int


class History:
    """The latest passes of one controller, for `ctrlpy explain` and the status page."""

    def __init__(self) -> None:
        self._passes: OrderedDict[Request, list[PassRecord]] = OrderedDict()
        self._count = 0
        self._ignored: OrderedDict[Request, tuple[str, float]] = OrderedDict()

    def add(
        self,
        item: WorkItem[Request],
        running: Pass,
        *,
        seconds: float,
        error: str | None,
        next_in: float | None,
    ) -> None:
        writes = tuple(map(_record, running.writes[:_MOST_WRITES]))
        record = PassRecord(
            *(running.id, time.time(), tuple(map(str, item.reasons)), item.waited, seconds),
            *(running.outcome, error and error[:_LONGEST_TEXT], next_in),
            *(writes, len(running.writes) - len(writes)),
        )
        earlier = self._passes.pop(item.key, [])
        kept = self._passes[item.key] = [record, *earlier[: MOST_PER_OBJECT - 1]]
        self._count += len(kept) - len(earlier)
        while self._count > MOST_PASSES:
            self._count -= len(self._passes.popitem(last=False)[1])

    def of(self, key: Request) -> Sequence[PassRecord]:
        """Newest first."""
        return self._passes.get(key, ())

    def recent(self) -> Iterator[tuple[Request, Sequence[PassRecord]]]:
        return reversed(self._passes.items())

    def note_ignored(self, key: Request, change: str) -> None:
        """A predicate kept this change of the object from starting a pass."""
        self._ignored.pop(key, None)
        self._ignored[key] = change, time.time()
        if len(self._ignored) > MOST_PASSES:
            self._ignored.popitem(last=False)

    def last_ignored(self, key: Request) -> tuple[str, float] | None:
        return self._ignored.get(key)


def _record(write: WriteResult) -> WriteRecord:
    shown = write.changes[:_MOST_PATHS]
    return WriteRecord(
        write.verb,
        write.kind,
        str(write.key),
        write.subresource,
        write.outcome[:_LONGEST_TEXT],
        tuple([dotted(change.path)[:_LONGEST_TEXT] for change in shown]),
        len(write.changes) - len(shown),
        write.member,
    )
