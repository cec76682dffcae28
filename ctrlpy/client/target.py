"""The object that a request is about."""

from typing import NamedTuple, Self

from ctrlpy.model import Request
from ctrlpy.rest import ApiResource


class Target(NamedTuple):
    """A collection has no name."""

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
