"""An object's finalizers.

`add` and `remove` send nothing: the edit is saved with the object. `hold` and `release` are for
another object than the reconciled one, such as a Secret that it uses, and save at once.
"""

from ctrlpy.client import Client
from ctrlpy.client.awaiting import must_be_awaited
from ctrlpy.model import Resource
from ctrlpy.patch import PatchHelper
from ctrlpy.rest import ignore_not_found

__all__ = ["add", "has", "hold", "release", "remove"]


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


@must_be_awaited
async def hold(client: Client, obj: Resource, finalizer: str) -> bool:
    """Adds it and saves that. False if it is too late, because `obj` is going or gone."""
    if obj.deleting:
        return has(obj, finalizer)
    with ignore_not_found():
        helper = PatchHelper(client, obj)
        add(obj, finalizer)
        await helper.patch()
        return True
    return False


@must_be_awaited
async def release(client: Client, obj: Resource, finalizer: str) -> None:
    """Removes it and saves that. It is no error if `obj` is gone."""
    with ignore_not_found():
        helper = PatchHelper(client, obj)
        remove(obj, finalizer)
        await helper.patch()
