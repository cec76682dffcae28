"""Which objects a list or a watch asks for, and paged lists of them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ctrlpy.cache.entry import Entry, read_entry, read_page
from ctrlpy.model import Selector
from ctrlpy.rest import ApiResource, Connection

PAGE_SIZE = 500


def accept(*, metadata_only: bool, many: bool = False) -> str:
    if not metadata_only:
        return "application/json"
    kind = "PartialObjectMetadataList" if many else "PartialObjectMetadata"
    return f"application/json;as={kind};g=meta.k8s.io;v=v1,application/json"


@dataclass(frozen=True, slots=True)
class Query:
    resource: ApiResource
    namespace: str | None = None
    labels: Selector = field(default_factory=Selector)
    fields: str = ""
    metadata_only: bool = False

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
    params = query.params | {"limit": str(page_size or PAGE_SIZE)}
    gvk = query.resource.gvk
    while True:
        response = await connection.request(
            "GET",
            query.path,
            action=f"list {query}",
            params=params,
            accept=accept(metadata_only=query.metadata_only, many=True),
        )
        page = read_page(response.body)
        entries = [read_entry(gvk, bytes(item)) for item in page.items or ()]
        yield entries, page.metadata.resource_version
        if not page.metadata.continue_token:
            return
        params["continue"] = page.metadata.continue_token
