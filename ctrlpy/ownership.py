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
        return _marks(self, owner).items() <= obj.metadata.annotations.items()

    def is_orphan(self, obj: Resource, owner: Resource) -> bool:
        """Whether `obj` has no owner yet, nor half the marks of one other than `owner`."""
        if owners.controller_of(obj) or self.is_owned_by(obj, owner):
            return False
        found = obj.metadata.annotations
        return all(found.get(key, "") in ("", mark) for key, mark in _marks(self, owner).items())


Ownership: TypeAlias = ByReference | ByAnnotations
"""How control is recorded: what each `ownership=` takes."""


def record_owner(ownership: Ownership, obj: Resource, owner: Resource) -> None:
    """Make `owner` the controller of `obj`."""
    if isinstance(ownership, ByAnnotations):
        obj.metadata.annotations.update(_marks(ownership, owner))
    else:
        owners.set_controller(obj, owner)


def erase_owner(ownership: Ownership, obj: Resource, owner: Resource) -> None:
    """Remove every record of `owner` from `obj`."""
    owners.remove(obj, owner)
    for key in _marks(ownership, owner) if isinstance(ownership, ByAnnotations) else ():
        obj.metadata.annotations.pop(key, None)


def annotated_owner(ownership: ByAnnotations, obj: Resource, kind: str) -> Request | None:
    """The owner that the annotations name, if it is of this kind."""
    found = obj.metadata.annotations
    namespace, _, name = found.get(ownership.owner_key, "").rpartition("/")
    named = name and found.get(ownership.kind_key) == kind.lower()
    return Request(name, namespace) if named else None


def require_control(ownership: Ownership, obj: Resource, owner: Resource, *, adopt: bool) -> None:
    """Raise `OwnershipError` unless `owner` controls `obj`, or may adopt it."""
    if ownership.is_owned_by(obj, owner) or (adopt and ownership.is_orphan(obj, owner)):
        return
    why = "it exists and has no controller; delete it, or apply with adopt=True"
    if other := owners.controller_of(obj):
        why = f"it is controlled by {other.kind} {other.name} (UID {other.uid})"
    elif isinstance(ownership, ByAnnotations) and not ownership.is_orphan(obj, owner):
        why = f"its annotations {ownership.owner_key} and {ownership.kind_key} name another owner"
    raise owners.OwnershipError(f"cannot apply {obj} for {owner}: {why}")


def _marks(ownership: ByAnnotations, owner: Resource) -> dict[str, str]:
    return {ownership.owner_key: str(owner.key), ownership.kind_key: owner.kind.lower()}
