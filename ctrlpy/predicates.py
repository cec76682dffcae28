"""Filters for the `when` of a watch. Any function of the old and the new object will do."""

from collections.abc import Callable
from typing import TypeVar

from ctrlpy.model import Resource

__all__ = ["annotations_changed", "any_of", "generation_changed", "labels_changed"]

T = TypeVar("T", bound=Resource)


def generation_changed(old: Resource, new: Resource) -> bool:
    """The spec changed. Kinds without a generation, such as ConfigMap, always pass."""
    return new.metadata.generation is None or old.metadata.generation != new.metadata.generation


def labels_changed(old: Resource, new: Resource) -> bool:
    """A label was added, changed or removed."""
    return old.metadata.labels != new.metadata.labels


def annotations_changed(old: Resource, new: Resource) -> bool:
    """An annotation was added, changed or removed."""
    return old.metadata.annotations != new.metadata.annotations


def any_of(*predicates: Callable[[T, T], bool]) -> Callable[[T, T], bool]:
    """A predicate that passes if one of these does."""

    def either(old: T, new: T) -> bool:
        return any(predicate(old, new) for predicate in predicates)

    return either
