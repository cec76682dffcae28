"""Secondary indexes over a store."""

from collections.abc import Callable, Collection, Hashable

from ctrlpy.cache.entry import Entry
from ctrlpy.model import Request

Indexer = Callable[[Entry], Collection[Hashable] | None]
"""The values an entry is found under. None, for an entry that cannot be read, keeps its last."""


def by_namespace(entry: Entry) -> Collection[Hashable]:
    return (entry.key.namespace,)


def by_owner(entry: Entry) -> Collection[Hashable]:
    return [owner.uid for owner in entry.owners]


class Index:
    """Finds the keys of a store by the values that a function gives for each object."""

    def __init__(self, indexer: Indexer) -> None:
        self._indexer = indexer
        self._keys: dict[Hashable, set[Request]] = {}
        self._values: dict[Request, tuple[Hashable, ...]] = {}

    def lookup(self, value: Hashable) -> Collection[Request]:
        return self._keys.get(value, ())

    def update(self, key: Request, entry: Entry | None) -> None:
        found = self._indexer(entry) if entry else ()
        if found is None:
            return
        values = tuple(set(found))
        if values == self._values.get(key, ()):
            return
        for value in self._values.pop(key, ()):
            keys = self._keys[value]
            keys.remove(key)
            if not keys:
                del self._keys[value]
        if values:
            self._values[key] = values
            for value in values:
                self._keys.setdefault(value, set()).add(key)
