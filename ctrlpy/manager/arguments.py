"""Checks of what a `Manager` is given."""

from collections.abc import Iterator, Sequence

from ctrlpy.manager import endpoints
from ctrlpy.manager.sharding.shards import MOST_SHARDS
from ctrlpy.model import Labels, Selector


def address(given: str | None, default: str | None) -> str | None:
    if given is None:
        return default
    if given in ("", "0"):
        return None
    endpoints.parse_address(given)
    return given


def faults(
    namespaces: Sequence[str],
    namespace_selector: Labels | None,
    concurrency: int,
    shards: int | None,
    leader_elect: bool | None,
) -> Iterator[str]:
    if isinstance(namespaces, str):
        yield f"namespaces takes a list: write [{namespaces!r}]"
    if namespace_selector is not None and not Selector.parse(namespace_selector):
        yield "the namespace selector is empty; to watch all namespaces, leave it out"
    if set(str(Selector.parse(namespace_selector))) & set("<>"):
        yield "a namespace selector cannot compare numbers"
    if namespace_selector is not None and namespaces:
        yield "choose namespaces either by name or by a selector"
    if concurrency < 1:
        yield "concurrency must be at least 1"
    if shards is not None and not 1 <= shards <= MOST_SHARDS:
        yield f"the number of shards must be from 1 to {MOST_SHARDS}"
    if shards and leader_elect is False:
        yield "shards need leader election"
