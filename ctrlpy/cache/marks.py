"""Lets one process's cache catch up with another's, without asking the server.

The server cannot cheaply say whether a watch is up to date. A consistent read gives a version that
counts the writes to every kind, which the watch of a quiet kind never reaches. A bookmark takes a
second or two, and with an old etcd never comes. So the process that stops working marks how far
its watches have got, and its successor waits until its own are as far.
"""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import anyio

from ctrlpy.cache.cache import Cache
from ctrlpy.cache.informer import Informer
from ctrlpy.cache.listing import Query
from ctrlpy.cache.store import Store

_LONGEST_WAIT = 0.5
"""Seconds. A watch that lags more gets no mark, or is replaced by a list."""
_MOST_MARKS = 500


class Mark(NamedTuple):
    """How far one informer has got."""

    position: int
    objects: int
    version_sum: int

    @classmethod
    def of(cls, store: Store) -> "Mark":
        return cls(store.position, len(store.observed), store.version_sum)

    def reach(self, informer: Informer) -> bool:
        """Whether the informer is this far, or has the same objects and could be moved there."""
        # A position may come from a list or a bookmark, which the other informer never gets. But
        # of two states in one history, the later has fewer objects or a greater sum of versions,
        # unless they are the same.
        store = informer.store
        if informer.current and store.position < self.position and Mark.of(store)[1:] == self[1:]:
            informer.skip_to(self.position)
        return store.position >= self.position


Marks: TypeAlias = Mapping[str, Mark]
"""By the name of the informer."""


async def mark(cache: Cache) -> Marks:
    """The marks of those informers that hold every write which this process has made so far."""
    if cache.connection.lent:
        return {}
    awaited = {each: each.store.awaited() for each in _informers(cache) if _is_sound(each)}

    def all_delivered() -> bool:
        for informer, keys in awaited.items():
            keys &= informer.store.awaited()
        return not any(awaited.values())

    await _briefly_until(all_delivered)
    complete = [each for each, keys in awaited.items() if not keys and _is_sound(each)]
    complete.sort(key=lambda each: len(each.store.observed), reverse=True)
    return {name_of(each.query): Mark.of(each.store) for each in complete[:_MOST_MARKS]}


async def catch_up(cache: Cache, predecessors: Sequence[Marks]) -> None:
    """After this, reads show all that the predecessors wrote.

    An informer lists again if one of them left no mark for it, or if it does not get there soon.
    """
    behind: dict[Informer, list[Mark]] = {}
    for informer in _informers(cache):
        name = name_of(informer.query)
        if _is_sound(informer) and all(name in marks for marks in predecessors):
            behind[informer] = [marks[name] for marks in predecessors]
        else:
            informer.invalidate()

    def all_reached() -> bool:
        for informer, marks in behind.items():
            marks[:] = [each for each in marks if not each.reach(informer)]
        return not any(behind.values())

    await _briefly_until(all_reached)
    for informer, unreached in behind.items():
        if unreached:
            informer.invalidate()


def _informers(cache: Cache) -> list[Informer]:
    return [informer for watch in cache.watches for informer in watch.all_informers()]


def _is_sound(informer: Informer) -> bool:
    """Whether the informer follows a working watch, whose versions can be compared."""
    watching = informer.current and informer.query.resource.watchable and not informer.error
    return watching and informer.ordered


def name_of(query: Query) -> str:
    """The same for informers that get the same events. Replicas of every release must agree."""
    return hashlib.sha256(f"{query.path} {query.labels} {query.fields}".encode()).hexdigest()[:16]


async def _briefly_until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    while not holds() and time.monotonic() < deadline:  # noqa: ASYNC110 - events notify no signal
        await anyio.sleep(0.002)
