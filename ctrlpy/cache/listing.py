"""Which objects a list or a watch asks for, and paged lists of them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ctrlpy.cache.dropping import FieldPath, without
from ctrlpy.cache.entry import Entry, read_entry, read_page
from ctrlpy.model import Selector
from ctrlpy.rest import ApiResource, Connection, TooLarge

PAGE_SIZE = 500
PAGE_BYTES = 16 << 20
"""A longer page is dropped and asked for in parts, because a page is in memory several times."""


def accept(*, metadata_only: bool, many: bool = False) -> str:
    if not metadata_only:
        return "application/json"
    kind = "PartialObjectMetadataList" if many else "PartialObjectMetadata"
    return f"application/json;as={kind};g=meta.k8s.io;v=v1,application/json"


@dataclass(frozen=True, slots=True)
class Query:
    """Which objects a list or a watch asks the server for."""

    resource: ApiResource
    namespace: str | None = None
    labels: Selector = field(default_factory=Selector)
    fields: str = ""
    metadata_only: bool = False
    dropped: tuple[FieldPath, ...] = ()
    """Fields that are taken out of each object as it arrives."""

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace if self.resource.namespaced else None)

    @property
    def params(self) -> dict[str, str]:
        selectors = {"labelSelector": str(self.labels), "fieldSelector": self.fields}
        return {name: value for name, value in selectors.items() if value}

    def __str__(self) -> str:
        name = ".".join(filter(None, (self.resource.plural, self.resource.gvk.group)))
        return f"{name} in namespace {self.namespace}" if self.namespace else name


async def list_pages(
    connection: Connection, query: Query, *, page_size: int | None = None
) -> AsyncIterator[tuple[list[Entry], str]]:
    """The pages of the server's latest state, each with that state's resource version."""
    params, gvk, server = query.params, query.resource.gvk, connection.config.server
    limit = most = page_size or PAGE_SIZE
    while True:
        try:
            response = await connection.request(
                "GET",
                query.path,
                action=f"list {query}",
                params=params | {"limit": str(limit)},
                accept=accept(metadata_only=query.metadata_only, many=True),
                max_bytes=PAGE_BYTES if limit > 1 else None,
                compress=True,
            )
        except TooLarge:
            if limit == 1:
                raise
            limit = max(limit // 8, 1)
            continue
        limit = max(min(limit * PAGE_BYTES // 2 // len(response.body), most), 1)
        page = read_page(response.body)
        raws = (without(bytes(item), query.dropped) for item in page.items or ())
        entries = [read_entry(gvk, raw, server=server) for raw in raws]
        yield entries, page.metadata.resource_version
        if not page.metadata.continue_token:
            return
        params["continue"] = page.metadata.continue_token
