"""Every write goes through here, so that the cache and the running pass hear of its outcome."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import msgspec

from ctrlpy.cache.entry import Entry, Header, read_entry, read_header, read_page
from ctrlpy.cache.listing import accept
from ctrlpy.client.cluster import Cluster, Target
from ctrlpy.client.plan import plan_in_force
from ctrlpy.context import Echo, WriteResult, current_pass, write_guard
from ctrlpy.model import Request
from ctrlpy.model.changes import FieldChange, changes
from ctrlpy.model.encoding import encode_value
from ctrlpy.rest import (
    AlreadyExists,
    ApiError,
    Conflict,
    Forbidden,
    KindNotServed,
    NotFound,
    Response,
)
from ctrlpy.rest.errors import origin_of, with_origin
from ctrlpy.telemetry.logs import cluster_name

MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

Verb = Literal["create", "update", "patch", "apply", "delete", "deletecollection"]

_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "apply": "PATCH"}
_encode = msgspec.json.Encoder(enc_hook=encode_value).encode
_SPECIAL_IN_YAML = re.compile(
    rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]"
)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"(:?)')
_LONGEST_YAML_KEY = 1000


class _OnlyStatus(TypedDict, total=False):
    """Lets a decoder skip all of an object but its status."""

    status: Any


_read_status = msgspec.json.Decoder(_OnlyStatus).decode


class _Deleted(msgspec.Struct):
    """Names the object that was deleted."""

    uid: str = ""


class _Deletion(msgspec.Struct):
    """The answer to a deletion, which is a Status or else the object."""

    kind: str = ""
    details: msgspec.Raw = msgspec.Raw(b"{}")


@dataclass(slots=True, kw_only=True)
class Write:
    """A request that changes something, before it is sent."""

    verb: Verb
    target: Target
    body: Any
    content_type: str = "application/json"
    params: Mapping[str, str] | None = None
    based_on: str = ""
    """The resource version that the body demands, if any."""
    before: Entry | None = None
    """The object's present state, if the caller has it at hand."""
    repeatable: bool = False
    metadata_only: bool = False
    dry_run: bool = False


class Writer:
    """Sends writes under one field manager. It tells the cache and the running pass what each
    did.
    """

    def __init__(self, cluster: Cluster, field_manager: str) -> None:
        self.cluster = cluster
        self.field_manager = field_manager
        self.server = cluster.connection.config.server

    async def change(self, write: Write) -> Entry:
        """Send a write that is answered with the object."""
        gvk = write.target.resource.gvk
        before = write.before or self.cluster.cache.peek(gvk, write.target.key)
        response = await self._send(write)
        header = read_header(response.body)
        entry = read_entry(gvk, response.body, header, server=self.server)
        if not write.dry_run:
            self._record(write, entry, header)
            if entry.resource_version != write.based_on:
                self._note_activity(write)
                _expect_echo(write, entry, created=response.status == 201)
            self._report(write, "created" if response.status == 201 else "", before, entry)
        return entry

    async def act(self, write: Write) -> bytes:
        """Send a write to a subresource that answers with something else than the object."""
        response = await self._send(write)
        if not write.dry_run:
            self.cluster.cache.doubt(write.target.resource.gvk, write.target.key)
            self._report(write, "")
            self._note_activity(write)
        return response.body

    async def delete(self, write: Write) -> None:
        body = (await self._send(write)).body
        if write.dry_run:
            return
        self._report(write, "")
        self._note_activity(write)
        gvk, key, cache = write.target.resource.gvk, write.target.key, self.cluster.cache
        status = msgspec.json.decode(body, type=_Deletion)
        if write.verb == "deletecollection":
            # The items are as they were before, so they do not say which are really gone.
            names = [read_header(bytes(item)).name for item in read_page(body).items or ()]
            for name in [""] if status.kind == "Status" else names:
                cache.doubt(gvk, Request(name, key.namespace))
        elif status.kind == "Status":
            cache.removed(gvk, key, msgspec.json.decode(status.details, type=_Deleted).uid, None)
        else:
            header = read_header(body)
            self._record(write, read_entry(gvk, body, header), header)

    async def _send(self, write: Write) -> Response:
        target, gvk = write.target, write.target.resource.gvk
        params, body = dict(write.params or ()), write.body
        if write.verb in _METHODS:
            params["fieldManager"] = self.field_manager
        if write.dry_run:
            params["dryRun"] = "All"
            if write.verb not in _METHODS:
                # Of a deletion that has a body, the server ignores the options in the query.
                body = body | {"dryRun": ["All"]}
        elif plan_in_force():
            raise RuntimeError(
                f"{write.verb} {target}: this client was opened before the dry run, and would "
                "really write; open it in the pass, or check client.dry_run first"
            )
        whole_collection = write.verb in ("create", "deletecollection") and not target.subresource
        # A collection is answered with every deleted object, which may be more than we can read.
        names_only = write.verb == "deletecollection" and not write.dry_run
        try:
            return await self.cluster.connection.request(
                _METHODS.get(write.verb, "DELETE"),
                target.collection_path if whole_collection else target.path,
                action=f"{write.verb} {target}",
                params=params,
                body=_as_yaml(_encode(body))
                if write.content_type == APPLY_PATCH
                else _encode(body),
                content_type=write.content_type,
                accept=accept(metadata_only=write.metadata_only or names_only, many=names_only),
                repeatable=write.repeatable or bool(write.based_on),
                sensitive=gvk.kind == "Secret",
                before_send=write_guard.get(),
            )
        except BaseException as error:
            if not write.dry_run and _casts_doubt(error, write):
                self.cluster.cache.doubt(gvk, target.key)
            self._report(write, f"failed with {type(error).__name__}")
            if isinstance(error, Forbidden) and error.message.rstrip().endswith("is forbidden:"):
                # Older servers give no reason when an apply lacks the right to create.
                text = f'{error.message.rstrip()} cannot create resource "{target.resource.plural}"'
                refusal = Forbidden(text, code=error.code, reason=error.reason)
                raise with_origin(refusal, origin_of(error)) from None
            # What a creation does not find is something that it needs, such as its namespace.
            creating = whole_collection or (write.verb == "apply" and not target.subresource)
            if isinstance(error, KindNotServed) or (isinstance(error, NotFound) and not creating):
                raise await self.cluster.explain_404(error, target) from None
            raise

    def _report(
        self, write: Write, outcome: str, before: Entry | None = None, after: Entry | None = None
    ) -> None:
        """Tell the running pass, for its history."""
        if (running := current_pass.get()) is None or running.ended:
            return
        if before and write.based_on not in ("", before.resource_version):
            before = None
        changed = _changes(write, before, after) if after and not outcome else ()
        running.writes.append(
            WriteResult(
                verb=write.verb,
                kind=write.target.resource.gvk.kind,
                key=after.key if after else write.target.key,
                subresource=write.target.subresource,
                field_manager=self.field_manager,
                changes=changed or (),
                outcome="no change" if after and not outcome and changed == [] else outcome,
                before=before,
                after=after,
                member=self.cluster.name if self.cluster.name != cluster_name.get() else "",
            )
        )

    def _record(self, write: Write, entry: Entry, header: Header) -> None:
        cache = self.cluster.cache
        self.cluster.note_served(entry.gvk)
        ending = entry.deleting or write.verb == "delete"
        if not ending or (
            entry.deleting and (header.finalizers or header.deletion_grace_period_seconds)
        ):
            cache.written(entry, metadata_only=write.metadata_only)
        elif entry.gvk == ("", "v1", "Namespace"):
            # A Namespace is also held by finalizers in its spec.
            cache.doubt(entry.gvk, entry.key)
        else:
            # The answer shows the object as it last was, under its last version.
            cache.removed(entry.gvk, entry.key, entry.uid, entry.version)

    def _note_activity(self, write: Write) -> None:
        if write.target.resource.gvk.kind != "Lease":
            self.cluster.last_write = time.monotonic()


def _as_yaml(json: bytes) -> bytes:
    """The server parses an apply as YAML, which treats some characters and long keys specially."""

    def explicit_if_long_key(string: re.Match[bytes]) -> bytes:
        return b"? " + string[0] if string[1] and len(string[0]) > _LONGEST_YAML_KEY else string[0]

    text = _SPECIAL_IN_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), json)
    return _STRING.sub(explicit_if_long_key, text) if len(text) > _LONGEST_YAML_KEY else text


def _changes(write: Write, before: Entry | None, after: Entry) -> Sequence[FieldChange] | None:
    """None if that cannot be known."""
    if after.resource_version == (before.resource_version if before else write.based_on):
        return []
    if before and not write.metadata_only:
        read = _read_status if write.target.subresource == "status" else msgspec.json.decode
        return changes(read(before.raw), read(after.raw))
    if write.content_type == MERGE_PATCH:
        return changes({}, encode_value(write.body)) or None
    return None


def _casts_doubt(error: BaseException, write: Write) -> bool:
    """Whether the write may have landed, or its refusal shows that the cache is behind."""
    if not isinstance(error, ApiError) or error.may_have_landed:
        return True
    stale = isinstance(error, Conflict | AlreadyExists | NotFound)
    return stale and bool(write.target.key.name)


def _expect_echo(write: Write, entry: Entry, *, created: bool) -> None:
    """Tell the running pass which version is the echo of its own write."""
    if (running := current_pass.get()) is None or running.ended:
        return
    if created or write.based_on:
        running.echoes.append(Echo(entry.uid, entry.resource_version))
    elif write.content_type == MERGE_PATCH:
        # A no-op returns someone else's version. The patch lets the echo be checked.
        running.echoes.append(Echo(entry.uid, entry.resource_version, encode_value(write.body)))
