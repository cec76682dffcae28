"""What all clients of one cluster share."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Self

import anyio

from ctrlpy.cache.cache import Cache
from ctrlpy.cache.listing import accept
from ctrlpy.cache.watch import Watch
from ctrlpy.model import GroupVersionKind, Labels, Request, Selector
from ctrlpy.rest import (
    ApiError,
    ApiResource,
    Connection,
    Discovery,
    Forbidden,
    KindNotServed,
    NotFound,
    Unavailable,
)
from ctrlpy.rest.errors import with_origin

_LONGEST_DISCOVERY = 10.0
"""Seconds within which a watch finds a kind that has appeared, unless it has gone again."""


class Target(NamedTuple):
    """The object, subresource or collection that a request is about. A collection has no name."""

    resource: ApiResource
    key: Request
    subresource: str | None = None

    @classmethod
    def of(cls, resource: ApiResource, key: Request, subresource: str | None = None) -> Self:
        if not resource.namespaced:
            key = Request(key.name)
        elif not key.namespace:
            subject = f"{resource.gvk.kind} {key.name}".rstrip()
            raise ValueError(f"{subject} needs a namespace, and none was given")
        return cls(resource, key, subresource)

    @property
    def path(self) -> str:
        return self.resource.path(self.key.namespace or None, self.key.name, self.subresource)

    @property
    def collection_path(self) -> str:
        return self.resource.path(self.key.namespace or None)

    def __str__(self) -> str:
        subject = f"{self.resource.gvk.kind} {self.key}"
        return f"{self.subresource} of {subject}" if self.subresource else subject


class Cluster:
    """The connection, discovery and cache that all clients of one cluster share."""

    dry_run = False
    name = ""
    """That of a member of the fleet. The home cluster has none."""

    def __init__(
        self, connection: Connection, namespaces: Sequence[str] = (), selector: Labels | None = None
    ) -> None:
        self.connection = connection
        self.discovery = Discovery(connection)
        self.cache = Cache(connection, self.discovery, namespaces, Selector.parse(selector))
        self.last_write = time.monotonic()
        self._appeared: dict[Watch, float] = {}
        """Watches whose kind a write has shown to exist, and until when readers wait for them."""

    def note_served(self, gvk: GroupVersionKind) -> None:
        """A write has shown that the kind exists, which its watches may not know yet."""
        for watch in self.cache.watches_of(gvk):
            if watch.absent and gvk in watch.scope.versions:
                self._appeared[watch] = anyio.current_time() + _LONGEST_DISCOVERY

    async def wait_readable(self, watch: Watch) -> None:
        if deadline := self._appeared.get(watch):
            with anyio.CancelScope(deadline=deadline):
                await self.cache.state.until(lambda: not watch.absent)
            self._appeared.pop(watch, None)
        await watch.wait_readable()

    async def target(
        self, gvk: GroupVersionKind, key: Request, subresource: str | None = None
    ) -> Target:
        return Target.of(await self.discovery.resolve(gvk), key, subresource)

    async def explain_404(self, error: NotFound, target: Target) -> ApiError:
        """The error to raise for a 404. It is a plain `NotFound` only if the object is gone.

        One of several API servers may not know a CRD or its subresource yet, and a 404 can also
        be about another object, such as the Role of a RoleBinding.
        """
        if not isinstance(error, KindNotServed):
            if not _says_gone(error, target):
                return ApiError(error.message, code=404, reason=error.reason, details=error.details)
            if not (target.subresource and await self._exists(target)):
                return error
        try:
            resource = await self.discovery.resolve(target.resource.gvk, refresh=True)
        except KindNotServed as absent:
            return absent
        if target.subresource and target.subresource not in resource.subresources:
            message = f"the server does not serve the {target}"
            return KindNotServed(message, code=404, reason="NotFound")
        behind = Unavailable(f"{error.message}, although discovery lists it", code=404)
        return with_origin(behind, self.connection.origin)

    async def _exists(self, target: Target) -> bool:
        whole = target._replace(subresource=None)
        try:
            await self.connection.request(
                "GET", whole.path, action=f"get {whole}", accept=accept(metadata_only=True)
            )
        except (NotFound, Forbidden) as error:
            return isinstance(error, KindNotServed)
        return True


def _says_gone(error: NotFound, target: Target) -> bool:
    # Some aggregated APIs put the namespace before the name.
    name = str(error.details.get("name", "")).rpartition("/")[2]
    is_namespace = error.details.get("kind") == "namespaces"
    return name == target.key.name or (is_namespace and name == target.key.namespace)
