"""Keeps the watch event of a pass's own write from queueing that same key again.

When in doubt an event is let through: a spare pass costs little, and a lost change is a bug.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ctrlpy.cache.informer import Change, Origin
from ctrlpy.context import Echo
from ctrlpy.model import Request, mergepatch
from ctrlpy.patch.generations import only_restamped

_MOST_AWAITED = 4096
_MOST_HEARD = 256
_MOST_HELD = 128


class Echoes:
    """Recognises the watch events that a pass caused with its own writes."""

    def __init__(self) -> None:
        self._awaited: OrderedDict[tuple[Request, str, str], Echo] = OrderedDict()
        self._heard: OrderedDict[tuple[Request, str, str], Echo] = OrderedDict()
        """An echo comes once for each trigger that leads to its key, so it is kept a while."""
        self._held: dict[Request, list[Change]] = {}

    def begin(self, key: Request) -> None:
        """The watch event for our own write can arrive before the write's response. So hold the
        events for this key until its pass ends.
        """
        self._held[key] = []

    def end(self, key: Request, writes: Iterable[Echo]) -> list[Change]:
        """The changes that arrived during the pass and were not its own."""
        for write in writes:
            self._awaited[key, write.uid, write.resource_version] = write
        outside = [change for change in self._held.pop(key) if not self._is_echo(key, change)]
        while len(self._awaited) > _MOST_AWAITED:
            self._awaited.popitem(last=False)
        return outside

    def absorbs(self, key: Request, change: Change) -> bool:
        """True if `change` is an echo, or is held until the running pass ends. Else queue `key`
        now.
        """
        held = self._held.get(key)
        if held is not None and len(held) < _MOST_HELD:
            held.append(change)
            return True
        return self._is_echo(key, change)

    def _is_echo(self, key: Request, change: Change) -> bool:
        old, new, origin = change
        write = self._own_write((key, new.uid, new.resource_version)) if new else None
        # A relist folds several changes into one, and an earlier one may be someone else's.
        if new is None or write is None or origin is not Origin.WATCH:
            return False
        if old and new.deleting != old.deleting:
            return False
        # Without the status subresource, even a new time in the status raises the generation.
        if old and new.generation != old.generation and not only_restamped(old.raw, new.raw):
            return False
        if write.merge_patch is None:
            return True
        return old is not None and _explains(write.merge_patch, old.raw, new.raw)

    def _own_write(self, echo: tuple[Request, str, str]) -> Echo | None:
        if write := self._awaited.pop(echo, None):
            self._heard[echo] = write
            if len(self._heard) > _MOST_HEARD:
                self._heard.popitem(last=False)
        return self._heard.get(echo)


def _explains(patch: Mapping[str, Any], old: bytes, new: bytes) -> bool:
    """Whether the patch accounts for the whole change, whoever made it."""
    expected = mergepatch.apply(msgspec.json.decode(old), patch)
    rest = mergepatch.diff(expected, msgspec.json.decode(new))
    metadata = rest.pop("metadata", {})
    return not (
        rest.keys() - {"apiVersion", "kind"}
        or metadata.keys() - {"resourceVersion", "managedFields", "generation"}
    )
