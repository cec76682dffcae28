"""The ways of recording who controls an object. Nothing is sent: edits are made in place."""

from dataclasses import dataclass
from typing import TypeAlias

from ctrlpy import owners
from ctrlpy.model import Request, Resource

__all__ = ["ByAnnotations", "ByReference", "Ownership"]


@dataclass(frozen=True)
class ByReference:
    """A controller reference. The garbage collector deletes the object with its owner."""

    def is_owned_by(self, obj: Resource, owner: Resource) -> bool:
        """Whether `owner` controls `obj`."""
        return owners.is_controlled_by(obj, owner)

    def is_orphan(self, obj: Resource, owner: Resource) -> bool:
        """Whether `obj` has no owner yet, so that `owner` may take it."""
        return owners.controller_of(obj) is None

    def _record(self, obj: Resource, owner: Resource) -> None:
        if not self.is_owned_by(obj, owner):
            owners.set_controller(obj, owner)

    def _erase(self, obj: Resource, owner: Resource) -> None:
        owners.remove(obj, owner)


@dataclass(frozen=True, kw_only=True)
class ByAnnotations:
    """Two annotations, for objects that must not or cannot carry a controller reference.

    They hold no UID, so a namesake of the owner inherits the object, and the garbage collector
    ignores them: delete it in a finalizer. A controller reference outranks them.
    """

    owner_key: str
    """The annotation that holds `namespace/name`, or the name of a cluster-scoped owner."""
    kind_key: str
    """The annotation that holds the owner's kind, in lower case."""

    def __post_init__(self) -> None:
        if not self.owner_key or not self.kind_key or self.owner_key == self.kind_key:
            raise ValueError("owner_key and kind_key must be two different annotation keys")

    def is_owned_by(self, obj: Resource, owner: Resource) -> bool:
        """Whether `owner` controls `obj` or, if nothing does, both annotations name it."""
        if owners.controller_of(obj):
            return owners.is_controlled_by(obj, owner)
        return self._marks(owner).items() <= obj.metadata.annotations.items()

    def is_orphan(self, obj: Resource, owner: Resource) -> bool:
        """Whether `obj` has no owner yet, nor half the marks of one other than `owner`."""
        if owners.controller_of(obj) or self.is_owned_by(obj, owner):
            return False
        found = obj.metadata.annotations
        return all(found.get(key, "") in ("", mark) for key, mark in self._marks(owner).items())

    def _record(self, obj: Resource, owner: Resource) -> None:
        owners.remove(obj, owner)
        obj.metadata.annotations.update(self._marks(owner))

    def _erase(self, obj: Resource, owner: Resource) -> None:
        owners.remove(obj, owner)
        for key in (self.owner_key, self.kind_key):
            obj.metadata.annotations.pop(key, None)

    def _owner_of(self, obj: Resource, kind: str) -> Request | None:
        """The owner that the annotations name, if it is of this kind."""
        found = obj.metadata.annotations
        namespace, _, name = found.get(self.owner_key, "").rpartition("/")
        named = name and found.get(self.kind_key) == kind.lower()
        return Request(name, namespace) if named else None

    def _marks(self, owner: Resource) -> dict[str, str]:
        return {self.owner_key: str(owner.key), self.kind_key: owner.kind.lower()}


Ownership: TypeAlias = ByReference | ByAnnotations
"""How control is recorded: what each `ownership=` takes."""
