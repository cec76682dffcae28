"""The typed reads of a client."""

import asyncio
import builtins
import operator
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias, TypeVar

from ctrlpy.cache.entry import Entry
from ctrlpy.client.awaiting import must_be_awaited
from ctrlpy.client.reader import Filter, Reader
from ctrlpy.model import Labels, MetadataOnly, Request, Resource, Selector
from ctrlpy.model.resource import gvk_of
from ctrlpy.rest import NotFound

T = TypeVar("T", bound=Resource)
IndexLookup: TypeAlias = tuple[Callable[[Any], Iterable[Hashable]], Hashable]
"""A function given to `Builder.index`, and one of the values that it returns."""

_BY_NAMESPACE_AND_NAME = operator.attrgetter("key.namespace", "key.name")
_LONGEST_STRETCH = 0.01
"""Seconds of decoding after which other tasks get the event loop."""


class ReadOnlyClient:
    """The reads of a `Client`. Every object returned is the caller's own, to edit freely."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @must_be_awaited
    async def get(self, kind: type[T], name: str, namespace: str = "") -> T:
        """Raises `NotFound` if there is no such object, and `DecodeError` if it does not fit."""
        obj = await self.find(kind, name, namespace)
        if obj is None:
            subject = f"{gvk_of(kind).kind} {Request(name, namespace)}"
            raise NotFound(f"get {subject}: not found", code=404, reason="NotFound")
        return obj

    @must_be_awaited
    async def find(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        """Like `get`, but None if there is no such object."""
        if not isinstance(name, str):
            hint = "as in *key" if isinstance(name, Request) else f"not {name!r}"
            raise TypeError(f"get {kind.__name__}: pass a name and a namespace, {hint}")
        entry = await self._reader.find(
            gvk_of(kind), Request(name, namespace), metadata_only=issubclass(kind, MetadataOnly)
        )
        return entry.decode(kind) if entry else None

    @must_be_awaited
    async def list(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        owner: Resource | None = None,
        index: IndexLookup | None = None,
        skip_undecodable: bool = False,
    ) -> builtins.list[T]:
        """The objects that pass every filter given, sorted by namespace and name.

        With no `namespace`, it covers the manager's namespaces, which by default are all.
        One that does not fit `kind` raises `DecodeError`: if skipped, it would look deleted.
        """
        wanted = _filter(namespace, labels, fields, owner, index)
        entries = await self._entries(kind, wanted, issubclass(kind, MetadataOnly))
        decode = Entry.try_decode if skip_undecodable else Entry.decode
        objects: builtins.list[T] = []
        pause_at = time.monotonic() + _LONGEST_STRETCH
        # Entries never change, so the result is still that of one moment.
        for entry in entries:
            if (obj := decode(entry, kind)) is not None:
                objects.append(obj)
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _LONGEST_STRETCH
        return objects

    @must_be_awaited
    async def keys(
        self,
        kind: type[Resource],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        owner: Resource | None = None,
        index: IndexLookup | None = None,
    ) -> builtins.list[Request]:
        """The keys of what `list` would return, at a fraction of the cost: nothing is decoded."""
        wanted = _filter(namespace, labels, fields, owner, index)
        return [entry.key for entry in await self._entries(kind, wanted, True)]

    @must_be_awaited
    async def served(self, *versions: type[T]) -> type[T] | None:
        """The first of these that the server serves. For a watched kind, the version in use."""
        for kind in versions:
            if await self._reader.is_served(gvk_of(kind)):
                return kind
        return None

    async def _entries(
        self, kind: type[Resource], wanted: Filter, metadata_only: bool
    ) -> builtins.list[Entry]:
        entries = await self._reader.select(gvk_of(kind), wanted, metadata_only=metadata_only)
        return sorted(entries, key=_BY_NAMESPACE_AND_NAME)


def _filter(
    namespace: str | None,
    labels: Labels | None,
    fields: str,
    owner: Resource | None,
    index: IndexLookup | None,
) -> Filter:
    if owner is not None and not owner.metadata.uid:
        raise ValueError(f"{owner} has no UID to list by: use the object that the server returned")
    owner_uid = owner.metadata.uid if owner else None
    return Filter(namespace or None, Selector.parse(labels), fields, owner_uid, index)
