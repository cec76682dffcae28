"""An object's finalizers.

`add` and `remove` send nothing: the edit is saved with the object. `hold` and `release` are for
another object than the reconciled one, such as a Secret that it uses, and save at once.
"""

from collections.abc import Callable

from ctrlpy.client import Client
from ctrlpy.client.awaiting import must_be_awaited
from ctrlpy.client.sync import takes_async_client
from ctrlpy.model import Resource, Unstructured
from ctrlpy.patch import PatchHelper
from ctrlpy.rest import Invalid, ignore_not_found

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
@takes_async_client
async def hold(client: Client, obj: Resource, finalizer: str) -> bool:
    """Adds it and saves that. False if it is too late, because `obj` is going or gone."""
    if obj.deleting:
        return has(obj, finalizer)
    with ignore_not_found():
        try:
            await _save(client, obj, add, finalizer)
        except Invalid:
            # The server takes no new finalizer if the deletion began after `obj` was read.
            kind = Unstructured.of(obj.gvk.api_version, obj.gvk.kind)
            if (await client.live.get(kind, obj.name, obj.namespace)).deleting:
                return False
            raise
        return True
    return False


@must_be_awaited
@takes_async_client
async def release(client: Client, obj: Resource, finalizer: str) -> None:
    """Removes it and saves that. It is no error if `obj` is gone."""
    with ignore_not_found():
        await _save(client, obj, remove, finalizer)


async def _save(
    client: Client, obj: Resource, edit: Callable[[Resource, str], bool], finalizer: str
) -> None:
    """An edit that was not saved is undone, or a second try would find nothing to save."""
    helper, before = PatchHelper(client, obj), list(obj.metadata.finalizers)
    edit(obj, finalizer)
    try:
        await helper.patch()
    except BaseException:
        obj.metadata.finalizers[:] = before
        raise
