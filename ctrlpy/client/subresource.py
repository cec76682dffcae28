"""Subresources that have a kind of their own, such as scale, token and eviction."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from ctrlpy.client import identity
from ctrlpy.client.awaiting import must_be_awaited
from ctrlpy.client.cluster import Target
from ctrlpy.client.reader import Reader
from ctrlpy.client.writer import MERGE_PATCH, Verb, Write, Writer
from ctrlpy.model import Resource
from ctrlpy.model.base import from_json
from ctrlpy.rest import NotFound

T = TypeVar("T", bound=Resource)


class Subresource:
    """From `Client.subresource`. All calls go to the server."""

    def __init__(self, reader: Reader, writer: Writer, parent: Resource, name: str) -> None:
        self._reader = reader
        self._writer = writer
        self._parent = parent
        self._name = name

    @must_be_awaited
    async def get(self, kind: type[T]) -> T:
        """Read it as `kind`, such as `Scale`."""
        target = await self._target()
        cluster = self._writer.cluster
        try:
            response = await cluster.connection.request("GET", target.path, action=f"get {target}")
        except NotFound as error:
            raise await cluster.explain_404(error, target) from None
        return from_json(kind, response.body)

    @must_be_awaited
    async def create(self, body: T, *, dry_run: bool = False) -> T:
        """Post `body`, such as a `TokenRequest` or an `Eviction`, and return the answer."""
        return await self._send("create", body, dry_run)

    @must_be_awaited
    async def update(self, body: T, *, dry_run: bool = False) -> T:
        """Replace it, and return what the server stored."""
        return await self._send("update", body, dry_run)

    @must_be_awaited
    async def patch(self, kind: type[T], patch: Mapping[str, Any], *, dry_run: bool = False) -> T:
        """Send a JSON merge patch."""
        target = await self._target()
        write = Write(
            verb="patch", target=target, body=patch, content_type=MERGE_PATCH, dry_run=dry_run
        )
        raw = await identity.send_patch(self._reader, self._writer.act, write, self._parent)
        return from_json(kind, raw)

    async def _send(self, verb: Verb, body: T, dry_run: bool) -> T:
        target, data = await self._target(), body.to_dict()
        data["metadata"] = {"name": target.key.name} | data.get("metadata", {})
        if uid := identity.intended_uid(self._parent, target, self._reader.server):
            data["metadata"].setdefault("uid", uid)
            if self._name == "eviction":
                options = data["deleteOptions"] = data.get("deleteOptions") or {}
                options["preconditions"] = {"uid": uid} | (options.get("preconditions") or {})
        raw = await self._writer.act(Write(verb=verb, target=target, body=data, dry_run=dry_run))
        # An eviction or a binding is answered with a bare Status.
        is_status = msgspec.json.decode(raw).get("kind") == "Status"
        return body if is_status else from_json(type(body), raw)

    async def _target(self) -> Target:
        return await self._writer.cluster.target(self._parent.gvk, self._parent.key, self._name)
