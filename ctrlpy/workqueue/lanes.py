"""Keys that are ready for a worker, in groups that take turns."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)


@dataclass(slots=True)
class QueuedKey(Generic[K]):
    """A key in the queue, with why and since when it is there."""

    key: K
    group: Hashable
    fresh: bool
    reasons: tuple[str, ...]
    at: float
    """When the key is due, became due or was handed out."""


class Lane(Generic[K]):
    """Keys ready for a worker, by group."""

    def __init__(self) -> None:
        self.groups: OrderedDict[Hashable, OrderedDict[K, QueuedKey[K]]] = OrderedDict()

    def push(self, entry: QueuedKey[K]) -> None:
        if (keys := self.groups.get(entry.group)) is None:
            keys = self.groups[entry.group] = OrderedDict()
        keys[entry.key] = entry

    def peek(self) -> QueuedKey[K]:
        return next(iter(next(iter(self.groups.values())).values()))

    def pop(self) -> QueuedKey[K]:
        entry = self.peek()
        self.groups.move_to_end(entry.group)
        self.remove(entry)
        return entry

    def remove(self, entry: QueuedKey[K]) -> None:
        keys = self.groups[entry.group]
        del keys[entry.key]
        if not keys:
            discard(self.groups, entry.group)


def discard(table: dict[Any, Any], key: Hashable) -> None:
    # A dict keeps the size of its busiest moment unless it is cleared.
    if table.pop(key, None) is not None and not table:
        table.clear()
