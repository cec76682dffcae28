"""A bounded record of recent passes. It names paths, never values."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import msgspec

from ctrlpy.client.write import Effect
from ctrlpy.model import Request
from ctrlpy.model.changes import dotted

MOST_PASSES = 1000
"""For one controller. The objects that ran longest ago are forgotten first."""
MOST_PER_OBJECT = 10
_MOST_WRITES = 20
_MOST_PATHS = 12
_LONGEST_TEXT = 500


class WriteRecord(msgspec.Struct, gc=False):
    verb: str
    kind: str
    object: str
    subresource: str | None
    outcome: str
    paths: tuple[str, ...]
    more_paths: int


class PassRecord(msgspec.Struct, gc=False):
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
    def __init__(self) -> None:
        self._passes: OrderedDict[Request, list[PassRecord]] = OrderedDict()
        self._count = 0
        self._ignored: OrderedDict[Request, tuple[str, float]] = OrderedDict()

    def add(
        self,
        key: Request,
        pass_id: str,
        *,
        triggers: tuple[str, ...],
        queued: float,
        running: float,
        outcome: str,
        error: str | None,
        next_in: float | None,
        effects: Sequence[Effect],
    ) -> None:
        writes = tuple(map(_record, effects[:_MOST_WRITES]))
        record = PassRecord(
            *(pass_id, time.time(), triggers, queued, running, outcome),
            *(error and error[:_LONGEST_TEXT], next_in, writes, len(effects) - len(writes)),
        )
        earlier = self._passes.pop(key, [])
        kept = self._passes[key] = [record, *earlier[: MOST_PER_OBJECT - 1]]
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


def _record(effect: Effect) -> WriteRecord:
    target, shown = effect.target, effect.changes[:_MOST_PATHS]
    return WriteRecord(
        effect.verb,
        target.resource.gvk.kind,
        str(effect.after.key if effect.after else target.key),
        target.subresource,
        effect.outcome[:_LONGEST_TEXT],
        tuple([dotted(change.path)[:_LONGEST_TEXT] for change in shown]),
        len(effect.changes) - len(shown),
    )
