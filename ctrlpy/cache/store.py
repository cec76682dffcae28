"""The objects of one informer, with this process's own writes laid over them. No I/O.

The watch delivers versions in order, and `position` is the last it delivered. What a response
shows of a later state is kept as a `_Lead` until the watch gets there. Readers see, for each key,
the later of the two. A write whose result cannot be known from its response leaves a doubt, which
the informer must clear by asking the server before anything is read.
"""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from ctrlpy.cache.entry import Entry
from ctrlpy.cache.index import Index, Indexer
from ctrlpy.model import Request


class _Lead(NamedTuple):
    """A state of an object that a response has shown and the watch has not reached yet."""

    version: int
    entry: Entry | None
    removed_uid: str | None
    """A removal has no version of its own, so this object is hidden at whatever version."""
    moment: int


class _Doubt(NamedTuple):
    """A write whose result is unknown. The server must be asked before the next read."""

    version: int | None
    moment: int


class Store:
    """Holds objects in two views. `observed` is what the watch has delivered. `visible` is what
    readers get: the same, with our own later writes laid over it.
    """

    def __init__(self, on_doubt: Callable[[], None] = lambda: None) -> None:
        self._on_doubt = on_doubt
        self.position = 0
        self.size_in_bytes = 0
        self.version_sum = 0
        """Of the observed objects."""
        self.observed: dict[Request, Entry] = {}
        self.visible: dict[Request, Entry] = {}
        self.doubts: dict[Request, _Doubt] = {}
        self._leads: dict[Request, _Lead] = {}
        self._undelivered: dict[str, tuple[Entry, int]] = {}
        """By UID: what a response has shown and the watch has not, and at which moment."""
        self._indexes: dict[Indexer, Index] = {}
        self._clock = itertools.count(1)

    def now(self) -> int:
        """A moment, to tell what was known before a request began from what was learnt since."""
        return next(self._clock)

    def index(self, indexer: Indexer) -> Index:
        if (index := self._indexes.get(indexer)) is None:
            index = self._indexes[indexer] = Index(indexer)
            for key, entry in self.visible.items():
                index.update(key, entry)
        return index

    def lookup(self, indexer: Indexer, value: Hashable) -> list[Entry]:
        return [self.visible[key] for key in self.index(indexer).lookup(value)]

    def awaited(self) -> set[Request]:
        """The keys that this process has written, and for which the watch has more to deliver."""
        return self._leads.keys() | self.doubts.keys()

    # What the watch and the lists say.
    def observe(self, entry: Entry, *, deleted: bool) -> Entry | None:
        """Take a watch event, and return what was observed of that key before."""
        self.position = entry.version
        if (known := self._undelivered.get(entry.uid)) and known[0].version <= self.position:
            del self._undelivered[entry.uid]
        return self._set_observed(entry.key, None if deleted else entry)

    def advance(self, position: int) -> None:
        """Take note that the watch has delivered everything up to `position`."""
        self.position = position
        self._undelivered = {
            uid: known for uid, known in self._undelivered.items() if known[0].version > position
        }
        for key in [*self._leads, *self.doubts]:
            self._settle(key)

    def unchanged(self, listed: Entry) -> Entry:
        """The entry already held, if it is the same, so that a relist does not double memory."""
        held = self.observed.get(listed.key)
        # After a restore a version can recur with other content. List items may lack the kind.
        same = held is not None and held.raw.endswith(memoryview(listed.raw)[1:])
        return held if held and same else listed

    def replace(
        self, listed: dict[Request, Entry], position: int, *, began: int
    ) -> Iterator[tuple[Entry | None, Entry | None]]:
        """Take a complete list, yielding each key's old and new entry. Not readable meanwhile."""
        # The list is later than all that was known when it began, even if its version is lower.
        outdated = [key for key, lead in self._leads.items() if lead.moment < began]
        removed = {key for key in outdated if self._leads.pop(key).entry is None}
        self.doubts = {key: doubt for key, doubt in self.doubts.items() if doubt.moment > began}
        self.position = 0
        for key in [key for key in self.observed if key not in listed]:
            yield self._set_observed(key, None), None
        for key, entry in listed.items():
            old = self._set_observed(key, entry)
            # A restore from a backup can bring back, unchanged, what this process has deleted.
            yield None if old is entry and key in removed else old, entry
        # The list takes the place of the events for these, so it must say what became of them.
        while overtaken := [
            uid
            for uid, (known, moment) in self._undelivered.items()
            if moment < began or known.version <= position
        ]:
            for known in [self._undelivered.pop(uid)[0] for uid in overtaken]:
                now = listed.get(known.key)
                if now is None or now.version != known.version:
                    yield known, now
        self.advance(position)
        for key in outdated:
            self._settle(key)

    # What responses say.

    def expect(self, entry: Entry) -> None:
        """The watch has yet to deliver this state. If a list comes first, `replace` reports it."""
        known = self._undelivered.get(entry.uid)
        if known is None or known[0].version < entry.version:
            self._undelivered[entry.uid] = entry, self.now()

    def written(self, entry: Entry) -> None:
        self._lead(entry.key, entry.version, entry, None)

    def absent(self, key: Request, version: int) -> None:
        """At `version` there was no such object within this store's scope."""
        self._lead(key, version, None, None)

    def removed(self, key: Request, uid: str, version: int | None) -> None:
        """The object with this UID is gone. `version` is any that it had."""
        if version is None:
            shown = self.visible.get(key)
            if shown is None or shown.uid != uid:
                # Without a version, an earlier object of this name cannot be told from a later.
                self.doubt(key)
                return
            version = shown.version
        self._lead(key, version, None, uid)

    def doubt(self, key: Request, version: int | None = None) -> None:
        """The object changed in an unknown way, at `version` if that is known."""
        if earlier := self.doubts.get(key):
            known = version is not None and earlier.version is not None
            version = max(version or 0, earlier.version or 0) if known else None
        self.doubts[key] = _Doubt(version, self.now())
        self._on_doubt()
        self._settle(key)

    def clear_doubts(self, keys: Collection[Request], *, began: int) -> None:
        for key in keys:
            if (doubt := self.doubts.get(key)) and doubt.moment < began:
                del self.doubts[key]

    def _lead(self, key: Request, version: int, entry: Entry | None, uid: str | None) -> None:
        # Responses arrive in any order.
        if held := self._leads.get(key):
            if uid and held.entry and held.entry.uid == uid:
                version = max(version, held.version)
            elif entry and entry.uid == held.removed_uid:
                version, entry, uid = max(version, held.version), None, held.removed_uid
            elif not entry and not held.entry:
                later_uid = uid if version >= held.version else held.removed_uid
                version, uid = max(version, held.version), later_uid or uid or held.removed_uid
            elif version <= held.version:
                return
        self._leads[key] = _Lead(version, entry, uid, self.now())
        self._settle(key)

    def _set_observed(self, key: Request, entry: Entry | None) -> Entry | None:
        old = self.observed.get(key)
        if entry is not old:
            self.size_in_bytes += (len(entry.raw) if entry else 0) - (len(old.raw) if old else 0)
            self.version_sum += (entry.version if entry else 0) - (old.version if old else 0)
            if entry:
                self.observed[key] = entry
            else:
                del self.observed[key]
        self._settle(key)
        return old

    def _settle(self, key: Request) -> None:
        """Drop what the watch has overtaken, and show the latest that is known."""
        shown = self.observed.get(key)
        if lead := self._leads.get(key):
            if shown and shown.uid == lead.removed_uid:
                shown = None
            elif lead.version <= self.position:
                del self._leads[key]
            elif not shown or shown.version <= lead.version:
                shown = lead.entry
        doubt = self.doubts.get(key)
        if doubt and doubt.version is not None and doubt.version <= self.position:
            del self.doubts[key]
        before = self.visible.get(key)
        if shown is before:
            return
        if shown:
            self.visible[key] = shown
        else:
            del self.visible[key]
        for index in self._indexes.values():
            index.update(key, shown)
