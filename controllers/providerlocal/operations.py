"""Which operation an extension object is due for, decided from its state alone."""

from controllers.providerlocal.extensions import ExtensionObject, Operation

ANNOTATION = "gardener.cloud/operation"

_RESUMED: tuple[Operation, ...] = ("Create", "Migrate", "Restore")


def requested(obj: ExtensionObject) -> str | None:
    return obj.metadata.annotations.get(ANNOTATION)


def operation_of(obj: ExtensionObject) -> Operation:
    last = obj.status.last_operation
    if requested(obj) == "migrate":
        return "Migrate"
    if obj.deleting:
        return "Delete"
    if requested(obj) == "restore":
        return "Restore"
    if last is None:
        return "Create"
    if last.state == "Succeeded":
        return "Reconcile"
    return next((unfinished for unfinished in _RESUMED if unfinished == last.type), "Reconcile")


def is_migrated(obj: ExtensionObject) -> bool:
    """Another seed has taken over, so only a restore may touch what the object stands for."""
    last = obj.status.last_operation
    return last is not None and (last.type, last.state) == ("Migrate", "Succeeded")


def is_leaving(obj: ExtensionObject) -> bool:
    """It is being deleted or moved to another seed, or has been moved."""
    return operation_of(obj) in ("Delete", "Migrate") or is_migrated(obj)


def is_due(obj: ExtensionObject, *, on_spec_change: bool) -> bool:
    """An operation is asked for or unfinished. So no event, and no restart, can lose one."""
    if requested(obj) == "wait-for-state":
        return False
    if requested(obj) in ("reconcile", "migrate", "restore") or obj.deleting:
        return True
    last = obj.status.last_operation
    if last is None or last.state != "Succeeded":
        return True
    return on_spec_change and obj.status.observed_generation != obj.metadata.generation
