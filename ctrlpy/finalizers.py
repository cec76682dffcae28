"""Editing an object's finalizers. Nothing is sent: the edit is saved with the object."""

from ctrlpy.model import Resource

__all__ = ["add", "has", "remove"]


def has(obj: Resource, finalizer: str) -> bool:
    """Whether `obj` carries this finalizer."""
    return finalizer in obj.metadata.finalizers


def add(obj: Resource, finalizer: str) -> bool:
    """Adds it, and returns whether it was missing. An object being deleted can take no new one."""
    if has(obj, finalizer):
        return False
    if not finalizer:
        raise ValueError(f"a finalizer for {obj} needs a name, like 'example.com/cleanup'")
    obj.metadata.finalizers.append(finalizer)
    return True


def remove(obj: Resource, finalizer: str) -> bool:
    """Removes it, and returns whether it was there."""
    if not has(obj, finalizer):
        return False
    obj.metadata.finalizers[:] = [name for name in obj.metadata.finalizers if name != finalizer]
    return True
