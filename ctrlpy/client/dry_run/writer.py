"""The writer of a dry run. It tries each write on the server, and adds it to the plan."""

import re
import uuid
from dataclasses import replace

import msgspec

from ctrlpy.cache.entry import Entry, read_entry
from ctrlpy.client.applying.fieldsets import Document
from ctrlpy.client.dry_run import prediction
from ctrlpy.client.dry_run.cluster import DryRunCluster
from ctrlpy.client.writer import Write, Writer
from ctrlpy.model import Request, Selector
from ctrlpy.model.changes import changes
from ctrlpy.model.encoding import encode_value
from ctrlpy.rest import (
    AlreadyExists,
    ApiError,
    Forbidden,
    KindNotServed,
    NotFound,
)

_INVENTED = "0"
"""The version of what exists only in the plan. No stored object has it."""
_IDENTITY = ("uid", "resourceVersion", "deletionTimestamp")
_FOLLOWS = "it follows from an earlier planned write"
_HEEDING_DRY_RUN = ("scale", "eviction", "binding", "token", "status", "approval", "resize")
"""Other subresources, such as `proxy`, could carry the request out."""
_NO_SUCH_OBJECT = re.compile(r'"([^"]+)" not found|with name (\S+) was found')


class DryRunWriter(Writer):
    """Takes the place of `Writer` in a dry run.

    A write that itself asks for `dry_run` is only a question to the server, and is not planned.
    """

    cluster: DryRunCluster

    async def change(self, write: Write) -> Entry:
        if write.dry_run:
            return await super().change(write)
        write = self._as_trial(write)
        target, gvk = write.target, write.target.resource.gvk
        planned, stored = self.cluster.planned(gvk), await self._stored(write)
        before = _document(planned[target.key]) if target.key in planned else stored
        after, unverified = await self._try(write, before, stored)
        if before is None:
            identity = {"uid": str(uuid.uuid4()), "resourceVersion": _INVENTED}
        else:
            identity = {k: v for k, v in before["metadata"].items() if k in _IDENTITY}
        after["metadata"] = after["metadata"] | identity
        entry = read_entry(gvk, msgspec.json.encode(after), server=self.server)
        if not entry.key.name:
            # A review, such as a TokenReview, is a question that is never stored.
            return entry
        planned[entry.key] = entry
        if gvk.kind == "CustomResourceDefinition" and (before or {}).get("spec") != after["spec"]:
            self.cluster.learn_kinds(after["spec"])
        if before is None:
            action, after = "create", encode_value(write.body)
        elif changes(before, after) or (unverified and not isinstance(write.body, dict)):
            action = "change"
        else:
            return entry
        self.cluster.add_to_plan(
            action, gvk, entry.key, before=before, after=after, unverified=unverified
        )
        return entry

    async def delete(self, write: Write) -> None:
        if write.dry_run:
            await super().delete(write)
            return
        write = self._as_trial(write)
        target, planned = write.target, self.cluster.planned(write.target.resource.gvk)
        if write.verb == "deletecollection":
            await self._delete_all(write)
        elif target.key in planned and planned[target.key] is None:
            raise _not_found(write)
        elif _is_invented(_document(planned.get(target.key))):
            self._plan_deletion(write, target.key, {}, _FOLLOWS)
        else:
            self._plan_deletion(
                write, target.key, msgspec.json.decode((await self._send(write)).body)
            )
        return

    async def act(self, write: Write) -> bytes:
        if write.dry_run:
            return await super().act(write)
        write = self._as_trial(write)
        target, gvk = write.target, write.target.resource.gvk
        body, unverified = msgspec.json.encode(write.body, enc_hook=encode_value), ""
        if target.subresource not in _HEEDING_DRY_RUN:
            unverified = f"{target.subresource} has no dry run, so it was not sent"
        elif _is_invented(_document(self.cluster.planned(gvk).get(target.key))):
            unverified = _FOLLOWS
        else:
            body = (await self._send(write)).body
        call = {target.subresource or "": f"{write.verb} request"}
        self.cluster.add_to_plan("call", gvk, target.key, after=call, unverified=unverified)
        return body

    def _as_trial(self, write: Write) -> Write:
        self._note_activity(write)
        cached = self.cluster.cache.peek(write.target.resource.gvk, write.target.key)
        return replace(write, dry_run=True, before=cached)

    async def _try(
        self, write: Write, before: Document | None, stored: Document | None
    ) -> tuple[Document, str]:
        """The object after the write, and why that is a guess, if it is one."""
        target, creating = write.target, write.verb in ("create", "apply")
        rewritten = target.key in self.cluster.planned(target.resource.gvk)
        if before and write.verb == "create":
            raise AlreadyExists(f"create {target}: it exists", code=409, reason="AlreadyExists")
        if before is None and not creating:
            raise _not_found(write)
        if target.resource.gvk in self.cluster.kinds:
            return prediction.guessed(write, before), "its CRD is not installed as planned yet"
        if rewritten and (before is None or _is_invented(before)):
            return prediction.guessed(write, before), _FOLLOWS
        sent = (
            prediction.cumulative(write, before, stored)
            if rewritten and before and stored
            else write
        )
        try:
            answer: Document = msgspec.json.decode((await self._send(sent)).body)
        except ApiError as error:
            if rewritten and error.code == 422 and sent is write:
                # It may count on a field that only the planned object has.
                return prediction.guessed(write, before), _FOLLOWS
            if not (creating and (missing := self._missing(write, error))):
                raise
            return prediction.guessed(write, before), missing
        if before and write.metadata_only:
            answer = before | {"metadata": answer["metadata"]}
        if before and stored and rewritten:
            answer = prediction.replayed(write, before, stored, answer)
        answer.setdefault("metadata", {})
        return answer, ""

    async def _stored(self, write: Write) -> Document | None:
        whole = write.target._replace(subresource=None)
        # The server itself tells a creation that the object exists, if it is asked.
        if not whole.key.name or (
            write.verb == "create" and whole.resource.gvk not in self.cluster.kinds
        ):
            return None
        try:
            response = await self.cluster.connection.request(
                "GET", whole.path, action=f"get {whole}"
            )
        except NotFound as error:
            if isinstance(error, KindNotServed) and whole.resource.gvk not in self.cluster.kinds:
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
        for gvk, planned in self.cluster.view().items():
            entry = planned.get(Request(name, namespace)) or planned.get(Request(name))
            if _is_invented(_document(entry)) and gvk.kind.lower() in error.message.lower():
                return f"the {gvk.kind} {name} does not exist yet"
        return ""

    async def _delete_all(self, write: Write) -> None:
        gvk, params = write.target.resource.gvk, write.params or {}
        try:
            items = msgspec.json.decode((await self._send(write)).body).get("items") or ()
        except NotFound:
            if gvk not in self.cluster.kinds:
                raise
            items = ()
        stored = [read_entry(gvk, msgspec.json.encode(item)) for item in items]
        labels = Selector.parse(params.get("labelSelector"))
        for entry in self.cluster.overlay(gvk, stored, new="fieldSelector" not in params):
            if entry.key.namespace == write.target.key.namespace and labels.matches(entry.labels):
                document = entry.document()
                self._plan_deletion(write, entry.key, document, _FOLLOWS * _is_invented(document))

    def _plan_deletion(
        self, write: Write, key: Request, answer: Document, unverified: str = ""
    ) -> None:
        gvk = write.target.resource.gvk
        planned = self.cluster.planned(gvk)
        left = prediction.after_deletion(_document(planned.get(key)) or answer, answer)
        planned[key] = (
            read_entry(gvk, msgspec.json.encode(left), server=self.server) if left else None
        )
        self.cluster.add_to_plan("delete", gvk, key, unverified=unverified)


def _document(entry: Entry | None) -> Document | None:
    return msgspec.json.decode(entry.raw) if entry else None


def _is_invented(document: Document | None) -> bool:
    return document is not None and document["metadata"].get("resourceVersion") == _INVENTED


def _not_found(write: Write) -> NotFound:
    return NotFound(f"{write.verb} {write.target}: not found", code=404, reason="NotFound")
