"""A dry run: each write is tried on the server, stored nowhere, and added to a plan.

A pass must see its own writes to act as it really would, so it reads through what it has planned.
No pass sees the plan of another.
"""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ctrlpy.cache.entry import Entry, read_entry
from ctrlpy.cache.listing import Query, list_pages
from ctrlpy.client.target import Target
from ctrlpy.client.write import APPLY_PATCH, MERGE_PATCH, Write
from ctrlpy.model import GroupVersionKind, Request, Selector, mergepatch
from ctrlpy.model.changes import changes, dotted
from ctrlpy.model.encoding import encode_value
from ctrlpy.rest import ApiResource, Connection, Discovery, KindNotServed, NotFound, Response
from ctrlpy.telemetry.context import current_pass

Send = Callable[[Write], Awaitable[Response]]
Document = dict[str, Any]

HIDDEN = "(hidden)"
_SAFE_IN_A_SECRET = (("type",), ("immutable",))


@dataclass(frozen=True, kw_only=True)
class PlannedWrite:
    """A write that a dry run would have made."""

    controller: str
    trigger: str
    """The key whose pass would make it. Empty outside a pass."""
    action: str
    """One of create, change, delete and call."""
    kind: str
    key: Request
    fields: tuple[tuple[str, Any, Any], ...] = ()
    """Each path with its old and new value. None is absent, and a Secret's values are hidden."""
    unverified: str = ""
    """Why the server could not check it."""


@dataclass
class Plan:
    writes: list[PlannedWrite] = field(default_factory=list)


current_plan: ContextVar[Plan | None] = ContextVar("current_plan", default=None)
"""Makes a client that is opened during a dry run, say to a second cluster, a dry one too."""


class _PlanningDiscovery(Discovery):
    """Also knows the kinds whose CRDs are only planned."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.planned: dict[GroupVersionKind, ApiResource] = {}

    async def resolve(self, gvk: GroupVersionKind, *, refresh: bool = False) -> ApiResource:
        try:
            return await super().resolve(gvk, refresh=refresh)
        except KindNotServed:
            if gvk in self.planned:
                return self.planned[gvk]
            raise


class DryRun:
    def __init__(self, connection: Connection, plan: Plan) -> None:
        self.discovery = _PlanningDiscovery(connection)
        self._connection = connection
        self._plan = plan
        self._planned: dict[tuple[str, GroupVersionKind], dict[Request, Entry | None]] = {}

    def planned(self, gvk: GroupVersionKind) -> dict[Request, Entry | None]:
        """The objects of this kind as the running pass would have left them."""
        running = current_pass.get()
        return self._planned.setdefault((running.id if running else "", gvk), {})

    async def change(self, write: Write, send: Send) -> Entry:
        target, gvk = write.target, write.target.resource.gvk
        planned = self.planned(gvk)
        stored = await self._stored(target)
        before = _document(planned[target.key]) if target.key in planned else stored
        unverified = ""
        if target.key in planned and None in (before, stored):
            unverified, after = "it follows from an earlier planned write", _guess(write, before)
        else:
            try:
                after = msgspec.json.decode((await send(write)).body)
            except NotFound as error:
                if not (missing := self._missing(write, error)):
                    raise
                unverified, after = missing, _guess(write, None)
            if stored and write.metadata_only:
                after = stored | {"metadata": after["metadata"]}
            if before and stored and before is not stored:
                after = _replayed(write, before, stored, after)
        # What a dry run creates has no version, and PatchHelper needs one.
        after["metadata"] = {"uid": str(uuid.uuid4()), "resourceVersion": "0"} | after["metadata"]
        entry = planned[_key(after)] = read_entry(gvk, msgspec.json.encode(after))
        self._learn_kinds(gvk, after)
        if before is None:
            self._add("create", gvk, entry.key, {}, encode_value(write.body), unverified)
        elif changes(before, after):
            self._add("change", gvk, entry.key, before, after, unverified)
        return entry

    async def delete(self, write: Write, send: Send) -> None:
        target, params = write.target, write.params or {}
        planned, keys = self.planned(target.resource.gvk), [target.key]
        if write.verb == "deletecollection":
            labels, fields = params.get("labelSelector"), params.get("fieldSelector", "")
            query = Query(target.resource, target.key.namespace, Selector.parse(labels), fields)
            keys = [e.key async for page, _ in list_pages(self._connection, query) for e in page]
        try:
            await send(write)
        except NotFound:
            if not planned.get(target.key):
                raise
        for key in keys:
            if planned.get(key, True):
                planned[key] = None
                self._add("delete", target.resource.gvk, key)

    async def act(self, write: Write, send: Send) -> bytes:
        body, target = (await send(write)).body, write.target
        call = {target.subresource or "": f"{write.verb} request"}
        self._add("call", target.resource.gvk, target.key, {}, call)
        return body

    def overlay(self, gvk: GroupVersionKind, stored: Iterable[Entry]) -> list[Entry]:
        entries: dict[Request, Entry | None] = {entry.key: entry for entry in stored}
        return [entry for entry in (entries | self.planned(gvk)).values() if entry]

    async def _stored(self, target: Target) -> Document | None:
        if not target.key.name:
            return None
        whole = target._replace(subresource=None)
        try:
            response = await self._connection.request("GET", whole.path, action=f"get {whole}")
        except NotFound:
            return None
        document: Document = msgspec.json.decode(response.body)
        return document

    def _missing(self, write: Write, error: NotFound) -> str:
        """What keeps the server from checking a creation, if that is why it refused."""
        resource, key = write.target.resource, write.target.key
        if write.verb not in ("create", "apply"):
            return ""
        if resource.gvk in self.discovery.planned:
            return f"the CRD of {resource.gvk.kind} is not installed yet"
        if key.namespace and (error.details or {}).get("kind") == "namespaces":
            return f"the Namespace {key.namespace} does not exist yet"
        return ""

    def _learn_kinds(self, gvk: GroupVersionKind, crd: Document) -> None:
        if gvk.kind != "CustomResourceDefinition":
            return
        spec = crd["spec"]
        for version in spec["versions"]:
            defined = GroupVersionKind(spec["group"], version["name"], spec["names"]["kind"])
            self.discovery.planned[defined] = ApiResource(
                defined,
                spec["names"]["plural"],
                spec["scope"] == "Namespaced",
                frozenset(version.get("subresources") or ()),
            )

    def _add(
        self,
        action: str,
        gvk: GroupVersionKind,
        key: Request,
        before: Mapping[str, Any] | None = None,
        after: Mapping[str, Any] | None = None,
        unverified: str = "",
    ) -> None:
        fields = []
        for path, old, new in changes(before or {}, after or {}):
            if path in (("metadata", "name"), ("metadata", "namespace")):
                continue
            # kubectl copies a whole Secret into an annotation.
            harmless = path in _SAFE_IN_A_SECRET or (
                path[0] == "metadata" and path[1:2] != ("annotations",)
            )
            if gvk.kind == "Secret" and not harmless:
                old, new = (None if value is None else HIDDEN for value in (old, new))
            fields.append((dotted(path), old, new))
        running = current_pass.get()
        self._plan.writes.append(
            PlannedWrite(
                controller=running.controller if running else "",
                trigger=running.key if running else "",
                action=action,
                kind=gvk.kind,
                key=key,
                fields=tuple(fields),
                unverified=unverified,
            )
        )


def _document(entry: Entry | None) -> Document | None:
    return msgspec.json.decode(entry.raw) if entry else None


def _key(document: Document) -> Request:
    return Request(document["metadata"].get("name", ""), document["metadata"].get("namespace", ""))


def _guess(write: Write, before: Document | None) -> Document:
    """The result of a write that the server cannot try."""
    body = encode_value(write.body)
    if before is None and write.verb not in ("create", "apply"):
        raise NotFound(f"{write.verb} {write.target}: not found", code=404, reason="NotFound")
    if not isinstance(body, dict):
        return dict(before or {})
    whole = write.verb in ("create", "update")
    after: Document = mergepatch.apply({} if whole else before, body)
    metadata = after["metadata"]
    metadata.setdefault("name", f"{metadata.get('generateName', '')}{uuid.uuid4().hex[:5]}")
    return after


def _replayed(write: Write, planned: Document, stored: Document, answer: Document) -> Document:
    """The server tried the write on what it stores, but it is meant for what is planned."""
    after: Document = mergepatch.apply(planned, mergepatch.diff(stored, answer))
    if write.content_type in (MERGE_PATCH, APPLY_PATCH):
        # Where the write undoes a planned change, the server saw nothing to do.
        undone = mergepatch.diff(after, answer)
        after = mergepatch.apply(after, _within(undone, encode_value(write.body)))
    return after


def _within(patch: Document, mentioned: Document) -> Document:
    return {
        key: _within(value, mentioned[key])
        if isinstance(value, dict) and isinstance(mentioned[key], dict)
        else value
        for key, value in patch.items()
        if key in mentioned
    }
