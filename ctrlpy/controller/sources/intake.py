"""The last step before the queue. It drops the keys that need no pass in this replica."""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain

import anyio.lowlevel

from ctrlpy.cache.informer import Change, Origin
from ctrlpy.cache.watch import Watch
from ctrlpy.context import Pass
from ctrlpy.controller.causes import cause_of
from ctrlpy.controller.shards import HeldShards
from ctrlpy.controller.sources.batches import growing_batches
from ctrlpy.controller.sources.echoes import Echoes
from ctrlpy.model import Request
from ctrlpy.workqueue import WorkQueue

_MOST_MISSING = 10_000


class Intake:
    """Adds keys to a controller's queue, except for its own echoes and other replicas' shards."""

    def __init__(self, queue: WorkQueue[Request], watch: Watch, *, wants_missing: bool) -> None:
        """`watch` is on the reconciled kind. `wants_missing` says that `missing` is defined."""
        self.shards: HeldShards | None = None
        """Set if replicas share this controller's keys."""
        self._queue = queue
        self._watch = watch
        self._wants_missing = wants_missing
        self._echoes = Echoes()
        self._missing: OrderedDict[Request, None] = OrderedDict()
        """The latest keys of others' shards that had no object. No list would bring them back."""

    def add(self, key: Request, change: Change | None = None) -> None:
        """Queue `key` because of a change in the cache or, without one, an outside event."""
        key = self.normal(key)
        if not (change and self._echoes.absorbs(key, change)):
            self._enqueue(key, change)

    def normal(self, key: Request) -> Request:
        """One object must have one key, or two workers could hold it."""
        resource = self._watch.resource
        return Request(key.name) if key.namespace and resource and not resource.namespaced else key

    @contextmanager
    def holding(self, key: Request, running: Pass) -> Iterator[None]:
        """Hold the changes for `key` during its pass, then queue it if any was someone else's."""
        self._echoes.begin(key)
        try:
            yield
        finally:
            for change in self._echoes.end(key, running.echoes):
                self._enqueue(key, change)

    def note_foreign(self, key: Request) -> None:
        """The key is another replica's, which may not get to it before it hands the shard over."""
        if self._wants_missing and self._watch.entry(key) is None:
            self._missing[key] = None
            self._missing.move_to_end(key)
            if len(self._missing) > _MOST_MISSING:
                self._missing.popitem(last=False)

    async def take_over(self, shards: Collection[int]) -> None:
        """Queue the keys of these shards, which were dropped while others held them."""
        assert self.shards is not None
        entries, missing = list(self._watch.entries()), list(self._missing)
        keys = chain((entry.key for entry in entries), missing)
        for batch in growing_batches(keys, largest=500):
            for key in batch:
                if self.shards.number_of(key) in shards:
                    self._missing.pop(key, None)
                    self._queue.add(key, reason="shard taken over", fresh=False)
            await anyio.lowlevel.checkpoint()

    def _enqueue(self, key: Request, change: Change | None) -> None:
        if self.shards and not self.shards.shard_for(key):
            self.note_foreign(key)
        elif change:
            fresh = change.origin is not Origin.FIRST_LIST
            self._queue.add(key, reason=cause_of(change), fresh=fresh)
        else:
            self._queue.add(key, reason="outside event")
