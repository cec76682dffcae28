"""What all clients of one cluster share."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Self

from ctrlpy.cache.cache import Cache
from ctrlpy.model import GroupVersionKind, Request
from ctrlpy.rest import ApiResource, Connection, Discovery


class Target(NamedTuple):
    """The object that a request is about. A collection has no name."""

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
    def __init__(self, connection: Connection, *, namespaces: Sequence[str] = ()) -> None:
        self.connection = connection
        self.discovery = Discovery(connection)
        self.cache = Cache(connection, self.discovery, namespaces=namespaces)
        self.last_write = time.monotonic()

    async def target(
        self, gvk: GroupVersionKind, key: Request, subresource: str | None = None
    ) -> Target:
        return Target.of(await self.discovery.resolve(gvk), key, subresource)
