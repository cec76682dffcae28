"""All watches on one cluster, and the news of this process's writes to them."""

from collections import Counter
from collections.abc import Iterator, Sequence

import anyio
import msgspec

from ctrlpy.cache.dropping import without
from ctrlpy.cache.entry import Entry
from ctrlpy.cache.informer import Informer
from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.cache.signal import Signal
from ctrlpy.cache.watch import Watch, WatchScope
from ctrlpy.model import GroupVersionKind, Request, Selector
from ctrlpy.rest import Connection, Discovery
from ctrlpy.telemetry import metrics

_METRICS_INTERVAL = 1.0
_NAMESPACE = GroupVersionKind("", "v1", "Namespace")


class Cache:
    """Holds every watch on one cluster, so that controllers which watch the same objects share
    them.

    The client tells it of each write, and it passes that on to the stores that hold the object.
    """

    def __init__(
        self,
        connection: Connection,
        discovery: Discovery,
        namespaces: Sequence[str],
        selector: Selector,
    ) -> None:
        self.state = Signal()
        """Notified when any watch syncs, fails, recovers, or finds or loses its kind."""
        self.namespaces = Namespaces(namespaces, selector, self.state)
        self.watches: list[Watch] = []
        self.metered = True
        """Whether its sizes are those in the metrics, which have no label for a cluster."""
        self.connection = connection
        self._discovery = discovery
        self._by_kind: dict[tuple[str, str], list[Watch]] = {}
        self._selecting: Watch | None = None
        if selector:
            scope = WatchScope(versions=(_NAMESPACE,), labels=selector, metadata_only=True)
            self._selecting = self.add(scope)
            self._selecting.handlers.append(self.namespaces.note)

    def share(self, scope: WatchScope) -> Watch:
        """The one watch for this scope that `run` runs."""
        return next((w for w in self.watches if w.scope == scope), None) or self.add(scope)

    def add(self, scope: WatchScope) -> Watch:
        watch = Watch(
            self.connection, self._discovery, scope, self.namespaces, self.state, self.invalidate
        )
        self.watches.append(watch)
        for group_kind in {(gvk.group, gvk.kind) for gvk in scope.versions}:
            self._by_kind.setdefault(group_kind, []).append(watch)
        return watch

    def remove(self, watch: Watch) -> None:
        for watches in (self.watches, *self._by_kind.values()):
            if watch in watches:
                watches.remove(watch)

    def watches_of(self, gvk: GroupVersionKind) -> Sequence[Watch]:
        """The watches on any version of this kind."""
        return self._by_kind.get((gvk.group, gvk.kind), ())

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            for watch in self.watches:
                watch.abandon()

    async def _run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for watch in self.watches:
                tasks.start_soon(watch.run, name=f"discover {watch.scope}")
            if selecting := self._selecting:
                await self.state.until(lambda: selecting.synced)
                self.namespaces.known = True
                self.state.notify()
            await self.state.until(lambda: self.metered)
            while True:
                await anyio.sleep(_METRICS_INTERVAL)
                self._publish_sizes()

    def invalidate(self) -> None:
        """Make all reads wait for lists that begin now, which show what other processes wrote."""
        for watch in self.watches:
            for informer in watch.all_informers():
                informer.invalidate()

    async def catch_up(self) -> None:
        """Return once the handlers have heard of all that anyone wrote before this call."""
        for watch in self.watches:
            await watch.wait_readable()
            for namespace, informer in list(watch.informers.items()):
                if not (watch.holds_back(namespace) or namespace in self.namespaces.terminating):
                    await informer.catch_up()

    def peek(self, gvk: GroupVersionKind, key: Request) -> Entry | None:
        """The whole object as cached now, without waiting for doubts to be cleared."""
        for informer in self._informers(gvk, key.namespace):
            entry = informer.store.visible.get(key)
            partial = informer.query.metadata_only or informer.query.dropped
            if entry and entry.gvk == gvk and not partial:
                return entry
        return None

    def seen(self, entry: Entry) -> None:
        """A response has shown that this object exists."""
        for informer in self._informers(entry.gvk, entry.key.namespace):
            informer.note_seen(entry)

    def written(self, entry: Entry, *, metadata_only: bool) -> None:
        self.seen(entry)
        for informer in self._informers(entry.gvk, entry.key.namespace):
            query, version = informer.query, entry.version
            if version < 0:
                informer.note_unordered()
            elif not query.labels.matches(entry.labels):
                informer.store.absent(entry.key, version)
            elif (
                query.fields
                or query.resource.gvk != entry.gvk
                or (metadata_only and not query.metadata_only)
            ):
                # Only the server can convert versions and evaluate field selectors.
                informer.store.doubt(entry.key, version)
            elif query.dropped:
                raw = without(entry.raw, query.dropped)
                informer.store.written(msgspec.structs.replace(entry, raw=raw))
            else:
                informer.store.written(entry)

    def removed(self, gvk: GroupVersionKind, key: Request, uid: str, version: int | None) -> None:
        for informer in self._informers(gvk, key.namespace):
            informer.note_removed(key, uid, version)

    def doubt(self, gvk: GroupVersionKind, key: Request) -> None:
        """The object may differ from what is cached. Without a name, any of the namespace may."""
        for informer in self._informers(gvk, key.namespace):
            if key.name:
                informer.store.doubt(key)
            else:
                informer.invalidate()

    def _informers(self, gvk: GroupVersionKind, namespace: str) -> Iterator[Informer]:
        for watch in self.watches_of(gvk):
            if informer := watch.informer_for(namespace) or watch.joining.get(namespace):
                yield informer

    def _publish_sizes(self) -> None:
        objects: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for watch in self.watches:
            kind, stores = watch.scope.versions[0].kind, [i.store for i in watch.informers.values()]
            objects[kind] += sum(len(store.observed) for store in stores)
            sizes[kind] += sum(store.size_in_bytes for store in stores)
        for kind, count in objects.items():
            metrics.CACHE_OBJECTS.labels(kind).set(count)
            metrics.CACHE_BYTES.labels(kind).set(sizes[kind])
