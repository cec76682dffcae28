"""Decides whether a read can be answered from the cache, and answers it either way."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from ctrlpy.cache.dropping import MANAGED_FIELDS, FieldPath
from ctrlpy.cache.entry import Entry, read_entry
from ctrlpy.cache.index import by_namespace, by_owner
from ctrlpy.cache.listing import Query, accept, list_pages
from ctrlpy.cache.store import Store
from ctrlpy.cache.watch import Watch
from ctrlpy.client.cluster import Cluster, Target
from ctrlpy.context import current_pass
from ctrlpy.model import GroupVersionKind, Request, Resource, Selector
from ctrlpy.model.changes import dotted
from ctrlpy.model.selectors import includes
from ctrlpy.rest import Expired, Forbidden, KindNotServed, NotFound

_LIST_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Filter:
    """Which objects a call of `list` or `keys` asks for."""

    namespace: str | None
    labels: Selector
    fields: str
    owner_uid: str | None
    index: tuple[Hashable, Hashable] | None

    def admits(self, entry: Entry) -> bool:
        return (
            (not self.namespace or entry.key.namespace in (self.namespace, ""))
            and self.labels.matches(entry.labels)
            and (not self.owner_uid or any(o.uid == self.owner_uid for o in entry.owners))
        )


class Reader:
    """Answers a read from the cache if a watch covers it, and from the server if not."""

    def __init__(self, cluster: Cluster, own: Sequence[Watch] = (), *, live: bool = False) -> None:
        """`own` are the watches that trigger the controller for which this reads."""
        self._cluster = cluster
        self._own = own
        self._live = live
        self.server = cluster.connection.config.server

    async def find(
        self, gvk: GroupVersionKind, key: Request, *, metadata_only: bool = False
    ) -> Entry | None:
        if overridden := self._overridden(gvk, key):
            return overridden[0]
        watches = self._watches(gvk)
        for watch in watches if len(watches) == 1 else self._unless_rivals(watches, key.namespace):
            await self._cluster.wait_readable(watch)
            if watch.absent and gvk in watch.scope.versions:
                return None
            if not watch.resource or not self._serves(watch, gvk, metadata_only, key.namespace):
                continue
            key = Target.of(watch.resource, key).key
            if informer := watch.informer_for(key.namespace):
                entry = informer.store.visible.get(key)
                if entry or not (watch.scope.labels or watch.scope.fields):
                    return entry
        return await self.find_live(gvk, key, metadata_only=metadata_only)

    async def find_live(
        self, gvk: GroupVersionKind, key: Request, *, metadata_only: bool = False
    ) -> Entry | None:
        if overridden := self._overridden(gvk, key):
            return overridden[0]
        target = await self._cluster.target(gvk, key)
        try:
            response = await self._cluster.connection.request(
                "GET",
                target.path,
                action=f"get {target}",
                accept=accept(metadata_only=metadata_only),
            )
        except NotFound as error:
            if type(meaning := await self._cluster.explain_404(error, target)) is NotFound:
                return None
            raise meaning from None
        entry = read_entry(gvk, response.body, server=self.server)
        self._cluster.cache.seen(entry)
        return entry

    async def select(
        self, gvk: GroupVersionKind, wanted: Filter, *, metadata_only: bool
    ) -> Iterable[Entry]:
        if wanted.index:
            return await self._list_by_index(gvk, wanted, *wanted.index)
        for watch in self._unless_rivals(self._watches(gvk), wanted.namespace):
            await self._cluster.wait_readable(watch)
            if watch.absent and gvk in watch.scope.versions:
                return ()
            if self._serves(watch, gvk, metadata_only, wanted.namespace) and _covers(watch, wanted):
                stores = self._stores(watch, wanted.namespace)
                return [e for s in stores for e in _narrow(s, wanted) if wanted.admits(e)]
        return await self._list_live(gvk, wanted, metadata_only)

    async def is_served(self, gvk: GroupVersionKind) -> bool:
        for watch in self._watches(gvk):
            if gvk in watch.scope.versions:
                await self._cluster.wait_readable(watch)
                return watch.resource is not None and watch.resource.gvk == gvk
        try:
            await self._cluster.discovery.resolve(gvk, refresh=True)
        except KindNotServed:
            return False
        return True

    def dropped(self, gvk: GroupVersionKind) -> list[FieldPath]:
        """The fields that this controller's objects of the kind may lack."""
        own = (watch for watch in self._own if watch.scope.dropped and gvk in watch.scope.versions)
        return [path for watch in own for path in watch.scope.dropped]

    def require_whole(self, obj: Resource, verb: str) -> None:
        """Raises `TypeError` if writing all of `obj`, as it was read, could erase a field."""
        # The server keeps managedFields that a write leaves out.
        if erased := set(self.dropped(obj.gvk)) - {MANAGED_FIELDS}:
            field = dotted(min(erased))
            raise TypeError(f"{verb} {obj}: this would erase the dropped {field}; use patch")

    def _overridden(self, gvk: GroupVersionKind, key: Request) -> list[Entry | None]:
        """What to answer in place of the stored object, if anything. A dry run uses this."""
        return []

    def _watches(self, gvk: GroupVersionKind) -> Sequence[Watch]:
        if self._live:
            return ()
        watches = self._cluster.cache.watches_of(gvk)
        # Another watch on the kind could lag behind the event that started this pass.
        own = [watch for watch in watches if watch in self._own]
        return own or [w for w in watches if w.synced and not (w.error or w.scope.dropped)]

    def _unless_rivals(self, watches: Sequence[Watch], namespace: str | None) -> Sequence[Watch]:
        """No watch, if several of our own see the namespace: any of them could be the one ahead."""
        seeing = [w for w in watches if not namespace or w.scope.namespace in (None, namespace)]
        return () if sum(watch in self._own for watch in seeing) > 1 else seeing

    @staticmethod
    def _serves(
        watch: Watch, gvk: GroupVersionKind, metadata_only: bool, namespace: str | None
    ) -> bool:
        return (
            watch.resource is not None
            and not watch.holds_back(namespace)
            and watch.resource.gvk == gvk
            and (metadata_only or not watch.scope.metadata_only)
            and watch.ordered
        )

    async def _list_by_index(
        self, gvk: GroupVersionKind, wanted: Filter, function: Hashable, value: Hashable
    ) -> Iterable[Entry]:
        watches = () if self._live else self._cluster.cache.watches_of(gvk)
        usable = [*self._own, *(each for each in watches if not each.scope.dropped)]
        watch = next((w for w in usable if w in watches and function in w.indexers), None)
        if watch is None or wanted.fields:
            name = getattr(function, "__name__", function)
            raise ValueError(
                f"list {gvk.kind} by the index {name}: an index needs builder.index({gvk.kind}, "
                f"{name}) in setup, and goes with neither `fields` nor `live`"
            )
        await self._cluster.wait_readable(watch)
        if watch.resource and watch.resource.gvk != gvk:
            raise KindNotServed(f"list {gvk}: the version in use is {watch.resource.gvk.version}")
        indexer, stores = watch.indexers[function], self._stores(watch, wanted.namespace)
        if wanted.namespace and watch.resource and not stores and current_pass.get():
            # Such as after the namespace lost its label in mid-pass. "None" could be a lie.
            raise ValueError(f"list {gvk.kind} by an index: {wanted.namespace} is not watched")
        return [e for store in stores for e in store.lookup(indexer, value) if wanted.admits(e)]

    def _stores(self, watch: Watch, namespace: str | None) -> list[Store]:
        """In a list over all namespaces, one that cannot be listed now shows its last state."""
        stores = []
        asked = [watch.informer_for(namespace)] if namespace else watch.informers.values()
        for informer in filter(None, asked):
            # A namespace that was asked for by name must not look empty.
            unknown = not (informer.synced or self._cluster.cache.namespaces.selector)
            if informer.error and not informer.current and (namespace or unknown):
                raise informer.error.with_traceback(None)
            stores.append(informer.store)
        return stores

    async def _list_live(
        self, gvk: GroupVersionKind, wanted: Filter, metadata_only: bool
    ) -> Iterable[Entry]:
        resource = await self._cluster.discovery.resolve(gvk)
        namespaces = [wanted.namespace]
        if resource.namespaced and not wanted.namespace:
            await self._cluster.cache.namespaces.wait_known()
            namespaces = list(self._cluster.cache.namespaces.current)
        entries: list[Entry] = []
        for namespace in namespaces:
            query = Query(resource, namespace, wanted.labels, wanted.fields, metadata_only)
            try:
                entries += await self._fetch(query, wanted)
            except Forbidden:
                if wanted.namespace or namespace not in self._cluster.cache.namespaces.terminating:
                    raise
        for entry in entries:
            self._cluster.cache.seen(entry)
        return entries

    async def _fetch(self, query: Query, wanted: Filter) -> Iterable[Entry]:
        attempts_left = _LIST_ATTEMPTS
        while True:
            pages = list_pages(self._cluster.connection, query)
            try:
                return [e async for entries, _ in pages for e in entries if wanted.admits(e)]
            except Expired:
                attempts_left -= 1
                if not attempts_left:
                    raise


def _covers(watch: Watch, wanted: Filter) -> bool:
    # With no namespace asked for, the manager's namespaces are all there is.
    scope = watch.scope
    in_scope = bool(watch.informer_for(wanted.namespace)) or not (
        wanted.namespace or scope.namespace
    )
    return in_scope and scope.fields == wanted.fields and includes(scope.labels, wanted.labels)


def _narrow(store: Store, wanted: Filter) -> Iterable[Entry]:
    if wanted.owner_uid:
        return store.lookup(by_owner, wanted.owner_uid)
    if wanted.namespace:
        return store.lookup(by_namespace, wanted.namespace) or store.lookup(by_namespace, "")
    return store.visible.values()
