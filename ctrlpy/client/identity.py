"""Keeps a write that is meant for one object off a later object of the same name."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ctrlpy.cache import origins
from ctrlpy.client.cluster import Cluster, Target
from ctrlpy.client.reader import Filter, Reader
from ctrlpy.client.writer import Write
from ctrlpy.model import Resource, Selector
from ctrlpy.rest import ApiError, Conflict, Forbidden, Invalid, NotFound

R = TypeVar("R")

_ATTEMPTS = 5
_OTHER_UID = re.compile(r"UID in (the )?(precondition|token request)|metadata\.uid: ")


def intended_uid(obj: Resource, target: Target, server: str) -> str:
    """The UID that the written object must have. Empty for a new object, and for a copy."""
    uid = obj.metadata.uid
    return "" if not uid or origins.is_copy(uid, server, target.key) else uid


def is_outside_member(owner: Resource, cluster: Cluster) -> bool:
    """Whether `cluster` is a member of the fleet, and `owner` was read from another cluster."""
    server = cluster.connection.config.server
    return bool(cluster.name) and origins.is_copy(owner.metadata.uid, server, owner.key)


async def turns_out_a_copy(reader: Reader, target: Target, uid: str) -> bool:
    """Look for a UID that this client has not read. Another library may have read its object."""
    if origins.is_known(uid):
        return False
    for namespace in (None, target.key.namespace):
        with suppress(Forbidden):
            everything = Filter(namespace, Selector(), "", None, None)
            entries = await reader.select(target.resource.gvk, everything, metadata_only=True)
            if source := next((entry for entry in entries if entry.uid == uid), None):
                origins.note(uid, reader.server, source.key)
            return source is not None and source.key != target.key
    return False


def is_for_another(error: ApiError) -> bool:
    """Whether the server refused a write because the object has another UID."""
    return isinstance(error, Conflict | Invalid) and bool(_OTHER_UID.search(error.message))


def deleted(verb: str, target: Target, uid: str) -> NotFound:
    return NotFound(
        f"{verb} {target}: the object with the UID {uid} does not exist any more; to write to "
        "whichever object has this name, clear metadata.uid",
        code=404,
        reason="NotFound",
    )


def ignores_uid(target: Target) -> bool:
    """The subresources of a custom kind ignore the UID in a patch. Its group has a dot."""
    return bool(target.subresource) and "." in target.resource.gvk.group


def demanding(patch: Any, field: str, value: str) -> Any:
    """A merge, strategic or JSON patch that also names this field of the metadata."""
    if isinstance(patch, Mapping):
        return {**patch, "metadata": {**(patch.get("metadata") or {}), field: value}}
    return [*patch, {"op": "replace", "path": f"/metadata/{field}", "value": value}]


async def send_patch(
    reader: Reader, send: Callable[[Write], Awaitable[R]], write: Write, obj: Resource
) -> R:
    """Send a patch so that it can only land on `obj`. Raises `NotFound` if that is gone."""
    target, body = write.target, write.body
    uid = intended_uid(obj, target, reader.server)
    locked = isinstance(body, Mapping) and "resourceVersion" in (body.get("metadata") or {})
    if not uid or write.based_on or locked:
        return await send(write)
    try:
        if ignores_uid(target):
            return await _send_by_version(reader, send, write, obj)
        return await send(replace(write, body=demanding(body, "uid", uid)))
    except ApiError as error:
        if not is_for_another(error):
            raise
    if await turns_out_a_copy(reader, target, uid):
        return await send(write)
    raise deleted("patch", target, uid)


async def _send_by_version(
    reader: Reader, send: Callable[[Write], Awaitable[R]], write: Write, obj: Resource
) -> R:
    """No two objects share a version, so any version of `obj` can stand in for its UID."""
    target, uid, version = write.target, obj.metadata.uid, obj.metadata.resource_version
    for _ in range(_ATTEMPTS):
        try:
            if version:
                body = demanding(write.body, "resourceVersion", version)
                return await send(replace(write, body=body, based_on=version))
        except Conflict as error:
            if error.may_have_landed:
                raise
        try:
            latest = await reader.find(target.resource.gvk, target.key, metadata_only=True)
        except Forbidden:
            break
        if latest is None or latest.uid != uid:
            raise Conflict(f"patch {target}: the UID in the precondition is not the object's")
        version = latest.resource_version
    # The caller asked for no precondition, so a busy or unreadable object must not keep it out.
    return await send(write)
