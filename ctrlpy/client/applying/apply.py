"""Server-side apply that checks ownership first, and sends nothing when nothing would change."""

import base64
from typing import Any

import msgspec

from ctrlpy.cache.entry import Entry
from ctrlpy.client import identity
from ctrlpy.client.applying import adoption
from ctrlpy.client.applying.agreement import agrees, digest, digest_annotation
from ctrlpy.client.cluster import Target
from ctrlpy.client.reader import Reader
from ctrlpy.client.writer import APPLY_PATCH, Write, Writer
from ctrlpy.context import current_pass
from ctrlpy.model import MetadataOnly, Request, Resource, Unstructured
from ctrlpy.ownership import ByReference, Ownership, record_owner, require_control
from ctrlpy.rest import AlreadyExists, ApiError, ApiResource, Conflict

_ATTEMPTS = 5
_SET_BY_SERVER = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_NO_SUCH_VERSION = "1"
"""No stored object has this version, and creation ignores it: such an apply can only create."""


def placed(
    obj: Resource, resource: ApiResource, owner: Resource | None, ownership: Ownership
) -> dict[str, Any]:
    """The wire form of `obj`, in its owner's namespace by default and controlled by it."""
    reference: dict[str, Any] = {}
    if owner and resource.namespaced and _is_plain_child(obj, owner, ownership):
        # The usual case, in which copying the model would cost more than all the rest.
        reference = {"namespace": owner.namespace, "ownerReferences": [_reference_to(owner)]}
    elif owner:
        obj = obj.model_copy(update={"metadata": obj.metadata.model_copy(deep=True)})
        obj.metadata.namespace = (obj.namespace or owner.namespace) if resource.namespaced else ""
        record_owner(ownership, obj, owner)
    body = obj.to_dict()
    metadata = body.setdefault("metadata", {})
    metadata |= reference
    if not resource.namespaced:
        metadata.pop("namespace", None)
    return body


def _is_plain_child(obj: Resource, owner: Resource, ownership: Ownership) -> bool:
    """Whether `obj` is new, has no other owner and belongs in the namespace of `owner`."""
    child, parent = obj.metadata, owner.metadata
    return (
        isinstance(ownership, ByReference)
        and not (child.uid or child.owner_references)
        and bool(parent.uid and parent.namespace)
        and child.namespace in ("", parent.namespace)
    )


def _reference_to(owner: Resource) -> dict[str, Any]:
    return {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


async def apply(
    reader: Reader,
    writer: Writer,
    obj: Resource,
    *,
    owner: Resource | None,
    ownership: Ownership,
    adopt: bool,
    subresource: str | None,
    dry_run: bool,
) -> Entry:
    gvk = obj.gvk
    if not obj.name:
        raise ValueError(f"apply {gvk.kind}: it needs a name; for generateName use create")
    if obj.metadata.resource_version:
        reader.require_whole(obj, "apply")
    # What a hub puts into a member is not a child that `owns` could watch.
    if owner and not identity.is_outside_member(owner, writer.cluster):
        running = current_pass.get()
        if running and running.baseline and running.baseline.uid == owner.metadata.uid:
            running.children.add(gvk)
    resource = await writer.cluster.discovery.resolve(gvk)
    wanted = placed(obj, resource, owner, ownership)
    key = Request(obj.name, wanted["metadata"].get("namespace") or "")
    target = Target.of(resource, key, subresource)
    digested = _prepare(wanted, target, writer.field_manager)

    uid = identity.intended_uid(obj, target, reader.server)
    existing = await (reader.find_live if reader.dropped(gvk) else reader.find)(gvk, target.key)
    if uid and (existing is None or existing.uid != uid):
        # The caller may have read it live, ahead of the cache.
        existing = await reader.find_live(gvk, target.key)
        if not (existing and existing.uid == uid) and await identity.turns_out_a_copy(
            reader, target, uid
        ):
            uid = ""
    attempts_left = _ATTEMPTS
    while True:
        if uid and (existing is None or existing.uid != uid):
            raise identity.deleted("apply", target, uid)
        if existing:
            # Decoding is only needed if the object does not plainly have this controller.
            if owner and not any(
                o.controller and o.uid == owner.metadata.uid for o in existing.owners
            ):
                head = existing.decode(MetadataOnly.of(Unstructured.of(gvk.api_version, gvk.kind)))
                require_control(ownership, head, owner, adopt=adopt)
            if agrees(
                wanted,
                msgspec.json.decode(existing.raw),
                field_manager=writer.field_manager,
                subresource=subresource,
                digested=digested,
            ):
                return existing
        attempts_left -= 1
        # The precondition makes the ownership check hold, and proves the echo ours. Where there
        # is no owner to check, a busy object must not keep us out for ever.
        guard = {"uid": uid} if uid else {}
        if owner or attempts_left or (uid and identity.ignores_uid(target)):
            guard = _precondition(existing)
        write = Write(
            verb="apply",
            target=target,
            body=wanted | {"metadata": wanted["metadata"] | guard},
            content_type=APPLY_PATCH,
            params={"force": "true"},
            based_on=guard.get("resourceVersion", ""),
            before=existing,
            repeatable=True,
            dry_run=dry_run,
        )
        try:
            return await adoption.send(writer, write, adopt=adopt, owned=owner is not None)
        except ApiError as error:
            raced = isinstance(error, Conflict | AlreadyExists) or identity.is_for_another(error)
            if not (raced and attempts_left):
                raise
        existing = await reader.find_live(gvk, target.key)


def _prepare(wanted: dict[str, Any], target: Target, field_manager: str) -> bool:
    """Reduce `wanted` to what the request can set. Returns whether it got a digest."""
    metadata = wanted["metadata"]
    for field in _SET_BY_SERVER:
        metadata.pop(field, None)
    if target.subresource == "status":
        for field in wanted.keys() - {"apiVersion", "kind", "status"}:
            del wanted[field]
        wanted["metadata"] = {k: metadata[k] for k in ("name", "namespace") if k in metadata}
    if target.subresource:
        return False
    if "status" in target.resource.subresources:
        wanted.pop("status", None)
    if target.resource.gvk == ("", "v1", "Secret"):
        # The server moves stringData into data without moving its ownership.
        for name, text in (wanted.pop("stringData", None) or {}).items():
            encoded = base64.b64encode(text.encode()).decode()
            wanted["data"] = (wanted.get("data") or {}) | {name: encoded}
        # A digest would let whoever can read metadata test guesses at the values.
        return False
    annotations = metadata["annotations"] = metadata.get("annotations") or {}
    name = digest_annotation(field_manager)
    annotations.pop(name, None)
    annotations[name] = digest(wanted)
    return True


def _precondition(existing: Entry | None) -> dict[str, str]:
    if existing is None:
        return {"resourceVersion": _NO_SUCH_VERSION}
    return {"resourceVersion": existing.resource_version, "uid": existing.uid}
