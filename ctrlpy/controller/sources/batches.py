"""Splits the queueing of a whole cache into steps, between which passes can run."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

_FIRST = 10


def growing_batches(items: Iterable[T], *, largest: int) -> Iterator[list[T]]:
    """The first pass takes a few turns of the event loop, so the batches of those are small."""
    remaining, size = iter(items), _FIRST
    while batch := list(islice(remaining, size)):
        yield batch
        size = min(2 * size, largest)
