"""A dry run: each write is tried on the server, stored nowhere, and added to a plan.

A pass must see its own writes to act as it really would, so it reads through what it has planned.
No pass sees the plan of another.
"""

import re
import uuid
from collections.abc import Awaitable, Callable, Iterable

import msgspec

from ctrlpy.cache.entry import Entry, read_entry
from ctrlpy.client import forecast
from ctrlpy.client.forecast import Document
from ctrlpy.client.plan import Plan
from ctrlpy.client.write import Write
from ctrlpy.model import GroupVersionKind, Request, Selector
from ctrlpy.model.changes import changes
from ctrlpy.model.encoding import encode_value
from ctrlpy.rest import (
    AlreadyExists,
    ApiError,
    ApiResource,
    Connection,
    Discovery,
    Forbidden,
    KindNotServed,
    NotFound,
    Response,
)
from ctrlpy.telemetry.context import Pass, current_pass

Send = Callable[[Write], Awaitable[Response]]
Planned = dict[Request, Entry | None]

_INVENTED = "0"
"""The version of what exists only in the plan. No stored object has it."""
_IDENTITY = ("uid", "resourceVersion", "deletionTimestamp")
_FOLLOWS = "it follows from an earlier planned write"
_HEEDING_DRY_RUN = ("scale", "eviction", "binding", "token", "status", "approval", "resize")
"""Other subresources, such as `proxy`, could carry the request out."""
_NO_SUCH_OBJECT = re.compile(r'"([^"]+)" not found|with name (\S+) was found')


class _PlanningDiscovery(Discovery):
    """Also knows the kinds whose CRDs are only planned."""

    def __init__(
        self, connection: Connection, planned: dict[GroupVersionKind, ApiResource]
    ) -> None:
        super().__init__(connection)
        self._planned = planned

    async def resolve(self, gvk: GroupVersionKind, *, refresh: bool = False) -> ApiResource:
        return self._planned.get(gvk) or await super().resolve(gvk, refresh=refresh)


class DryRun:
    def __init__(self, connection: Connection, plan: Plan) -> None:
        self._server = connection.config.server
        self.kinds = plan.kinds.setdefault(self._server, {})
        self.discovery = _PlanningDiscovery(connection, self.kinds)
        self._connection = connection
        self._plan = plan
        self._views: list[tuple[Pass | None, dict[GroupVersionKind, Planned]]] = []

    def planned(self, gvk: GroupVersionKind) -> Planned:
        """The objects of this kind as the running pass would have left them."""
        return self._view().setdefault(gvk, {})

    def overlay(self, gvk: GroupVersionKind, stored: Iterable[Entry], *, new: bool) -> list[Entry]:
        """`stored` as the running pass would have left it; with `new`, also what else it wrote."""
        entries: Planned = {entry.key: entry for entry in stored}
        entries |= {key: e for key, e in self.planned(gvk).items() if new or key in entries}
        return [entry for entry in entries.values() if entry]

    async def change(self, write: Write, send: Send) -> Entry:
        target, gvk = write.target, write.target.resource.gvk
        planned, stored = self.planned(gvk), await self._stored(write)
        before = _document(planned[target.key]) if target.key in planned else stored
        after, unverified = await self._try(write, send, before, stored)
        if before is None:
            identity = {"uid": str(uuid.uuid4()), "resourceVersion": _INVENTED}
        else:
            identity = {k: v for k, v in before["metadata"].items() if k in _IDENTITY}
        after["metadata"] = after["metadata"] | identity
        entry = read_entry(gvk, msgspec.json.encode(after), server=self._server)
        if not entry.key.name:
            # A review, such as a TokenReview, is a question that is never stored.
            return entry
        planned[entry.key] = entry
        if gvk.kind == "CustomResourceDefinition" and (before or {}).get("spec") != after["spec"]:
            self._learn_kinds(after["spec"])
        if before is None:
            action, after = "create", encode_value(write.body)
        elif changes(before, after) or (unverified and not isinstance(write.body, dict)):
            action = "change"
        else:
            return entry
        self._plan.add(
            self._server, action, gvk, entry.key, before=before, after=after, unverified=unverified
        )
        return entry

    async def delete(self, write: Write, send: Send) -> None:
        target, planned = write.target, self.planned(write.target.resource.gvk)
        if write.verb == "deletecollection":
            await self._delete_all(write, send)
        elif target.key in planned and planned[target.key] is None:
            raise _not_found(write)
        elif _is_invented(_document(planned.get(target.key))):
            self._plan_deletion(write, target.key, {}, _FOLLOWS)
        else:
            self._plan_deletion(write, target.key, msgspec.json.decode((await send(write)).body))

    async def act(self, write: Write, send: Send) -> bytes:
        target, gvk = write.target, write.target.resource.gvk
        body, unverified = msgspec.json.encode(write.body, enc_hook=encode_value), ""
        if target.subresource not in _HEEDING_DRY_RUN:
            unverified = f"{target.subresource} has no dry run, so it was not sent"
        elif _is_invented(_document(self.planned(gvk).get(target.key))):
            unverified = _FOLLOWS
        else:
            body = (await send(write)).body
        call = {target.subresource or "": f"{write.verb} request"}
        self._plan.add(self._server, "call", gvk, target.key, after=call, unverified=unverified)
        return body

    def _view(self) -> dict[GroupVersionKind, Planned]:
        running = current_pass.get()
        for owner, view in self._views:
            if owner is running:
                return view
        self._views = [each for each in self._views if not (each[0] and each[0].ended)]
        self._views.append((running, {}))
        return self._views[-1][1]

    async def _try(
        self, write: Write, send: Send, before: Document | None, stored: Document | None
    ) -> tuple[Document, str]:
        """The object after the write, and why that is a guess, if it is one."""
        target, creating = write.target, write.verb in ("create", "apply")
        rewritten = target.key in self.planned(target.resource.gvk)
        if before and write.verb == "create":
            raise AlreadyExists(f"create {target}: it exists", code=409, reason="AlreadyExists")
        if before is None and not creating:
            raise _not_found(write)
        if target.resource.gvk in self.kinds:
            return forecast.guessed(write, before), "its CRD is not installed as planned yet"
        if rewritten and (before is None or _is_invented(before)):
            return forecast.guessed(write, before), _FOLLOWS
        sent = (
            forecast.cumulative(write, before, stored) if rewritten and before and stored else write
        )
        try:
            answer: Document = msgspec.json.decode((await send(sent)).body)
        except ApiError as error:
            if rewritten and error.code == 422 and sent is write:
                # It may count on a field that only the planned object has.
                return forecast.guessed(write, before), _FOLLOWS
            if not (creating and (missing := self._missing(write, error))):
                raise
            return forecast.guessed(write, before), missing
        if before and write.metadata_only:
            answer = before | {"metadata": answer["metadata"]}
        if before and stored and rewritten:
            answer = forecast.replayed(write, before, stored, answer)
        answer.setdefault("metadata", {})
        return answer, ""

    async def _stored(self, write: Write) -> Document | None:
        whole = write.target._replace(subresource=None)
        # The server itself tells a creation that the object exists, if it is asked.
        if not whole.key.name or (write.verb == "create" and whole.resource.gvk not in self.kinds):
            return None
        try:
            response = await self._connection.request("GET", whole.path, action=f"get {whole}")
        except NotFound as error:
            if isinstance(error, KindNotServed) and whole.resource.gvk not in self.kinds:
                raise
            return None
        except Forbidden:
            # An operator may write what it cannot get. All its fields then count as changed.
            name, namespace = whole.key
            return _document(write.before) or {"metadata": {"name": name, "namespace": namespace}}
        document: Document = msgspec.json.decode(response.body)
        return document

    def _missing(self, write: Write, error: ApiError) -> str:
        """What keeps the server from checking a creation, if that is why it refused."""
        namespace = write.target.key.namespace
        if isinstance(error, NotFound) and (error.details or {}).get("kind") == "namespaces":
            return f"the Namespace {namespace} does not exist yet"
        # Such as a Pod's ServiceAccount, or the Role of a RoleBinding.
        found = _NO_SUCH_OBJECT.search(error.message)
        name = (found[1] or found[2]) if found and error.code in (403, 404) else ""
        for gvk, planned in self._view().items():
            entry = planned.get(Request(name, namespace)) or planned.get(Request(name))
            if _is_invented(_document(entry)) and gvk.kind.lower() in error.message.lower():
                return f"the {gvk.kind} {name} does not exist yet"
        return ""

    async def _delete_all(self, write: Write, send: Send) -> None:
        gvk, params = write.target.resource.gvk, write.params or {}
        try:
            items = msgspec.json.decode((await send(write)).body).get("items") or ()
        except NotFound:
            if gvk not in self.kinds:
                raise
            items = ()
        head = {"apiVersion": gvk.api_version, "kind": gvk.kind}
        stored = [read_entry(gvk, msgspec.json.encode(head | item)) for item in items]
        labels = Selector.parse(params.get("labelSelector"))
        for entry in self.overlay(gvk, stored, new="fieldSelector" not in params):
            if entry.key.namespace == write.target.key.namespace and labels.matches(entry.labels):
                document = msgspec.json.decode(entry.raw)
                self._plan_deletion(write, entry.key, document, _FOLLOWS * _is_invented(document))

    def _plan_deletion(
        self, write: Write, key: Request, answer: Document, unverified: str = ""
    ) -> None:
        gvk = write.target.resource.gvk
        planned = self.planned(gvk)
        left = forecast.after_deletion(_document(planned.get(key)) or answer, answer)
        planned[key] = (
            read_entry(gvk, msgspec.json.encode(left), server=self._server) if left else None
        )
        self._plan.add(self._server, "delete", gvk, key, unverified=unverified)

    def _learn_kinds(self, spec: Document) -> None:
        for version in spec["versions"]:
            defined = GroupVersionKind(spec["group"], version["name"], spec["names"]["kind"])
            self.kinds[defined] = ApiResource(
                defined,
                spec["names"]["plural"],
                spec["scope"] == "Namespaced",
                frozenset(version.get("subresources") or ()),
            )


def _document(entry: Entry | None) -> Document | None:
    return msgspec.json.decode(entry.raw) if entry else None


def _is_invented(document: Document | None) -> bool:
    return document is not None and document["metadata"].get("resourceVersion") == _INVENTED


def _not_found(write: Write) -> NotFound:
    return NotFound(f"{write.verb} {write.target}: not found", code=404, reason="NotFound")
