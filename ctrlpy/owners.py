"""Reading and editing owner references. Nothing is sent: the edit is saved with the object.

An owner is told by its UID, so a namesake created later inherits nothing.
"""

from ctrlpy.model import GroupVersionKind, OwnerReference, Resource
from ctrlpy.telemetry.tracebacks import SelfExplanatory

__all__ = ["add", "controller_of", "find", "is_controlled_by", "remove", "set_controller"]


class OwnershipError(Exception, SelfExplanatory):
    """The object cannot belong to this owner."""


def controller_of(obj: Resource) -> OwnerReference | None:
    """The reference to the owner that controls `obj`, or None."""
    return next((ref for ref in obj.metadata.owner_references if ref.controller), None)


def is_controlled_by(obj: Resource, owner: Resource) -> bool:
    """Whether the controller reference of `obj` has the UID of `owner`."""
    ref = controller_of(obj)
    return ref is not None and ref.uid == owner.metadata.uid != ""


def find(obj: Resource, *, group: str, kind: str) -> OwnerReference | None:
    """The first reference to an owner of this kind, in any version. The core group is ""."""
    for ref in obj.metadata.owner_references:
        if ref.kind == kind and GroupVersionKind.parse(ref.api_version, kind).group == group:
            return ref
    return None


def set_controller(obj: Resource, owner: Resource) -> bool:
    """Makes `owner` the one controller of `obj`, and returns whether that changed anything.

    Raises `OwnershipError` if another controls it, or if `owner` is of another namespace.
    """
    _check(obj, owner)
    other = controller_of(obj)
    if other and other.uid != owner.metadata.uid:
        raise OwnershipError(
            f"{obj} is controlled by {other.kind} {other.name} (UID {other.uid}), not by {owner} "
            f"(UID {owner.metadata.uid}); remove that owner reference or use another name"
        )
    changed = add(obj, owner)
    ref = next(ref for ref in obj.metadata.owner_references if ref.uid == owner.metadata.uid)
    if ref.controller and ref.block_owner_deletion:
        return changed
    ref.controller = ref.block_owner_deletion = True
    return True


def add(obj: Resource, owner: Resource) -> bool:
    """Makes `owner` an owner of `obj`, never demoting it, and returns whether that changed it."""
    _check(obj, owner)
    uid = owner.metadata.uid
    for ref in obj.metadata.owner_references:
        if ref.uid == uid:
            # The garbage collector cannot follow a reference whose version is no longer served.
            stale = ref.api_version != owner.api_version
            ref.api_version = owner.api_version
            return stale
    obj.metadata.owner_references.append(
        OwnerReference(api_version=owner.api_version, kind=owner.kind, name=owner.name, uid=uid)
    )
    return True


def remove(obj: Resource, owner: Resource) -> bool:
    """Drops the references to `owner`, and returns whether there were any."""
    _require_uid(owner)
    refs = obj.metadata.owner_references
    kept = [ref for ref in refs if ref.uid != owner.metadata.uid]
    removed = len(kept) < len(refs)
    refs[:] = kept
    return removed


def _require_uid(owner: Resource) -> None:
    if not owner.metadata.uid:
        raise ValueError(f"the owner {owner} has no UID; use the object that the server returned")


def _check(obj: Resource, owner: Resource) -> None:
    """The garbage collector looks for an owner in the dependant's namespace, or cluster-wide."""
    _require_uid(owner)
    if obj.metadata.uid == owner.metadata.uid:
        raise OwnershipError(f"{obj} cannot own itself")
    if not owner.namespace:
        return
    definition = getattr(obj, "definition", None)
    if not obj.namespace or (definition and definition.scope == "Cluster"):
        raise OwnershipError(
            f"the namespaced {owner} cannot own {obj}, which has no namespace; "
            "set its namespace or, if it is cluster-scoped, delete it in a finalizer"
        )
    if obj.namespace != owner.namespace:
        raise OwnershipError(
            f"{owner} cannot own {obj} in another namespace; delete it in a finalizer instead"
        )
