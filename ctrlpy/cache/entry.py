"""What the cache holds of an object: its JSON, and the little that routing needs."""

import re
import sys
from typing import Any, TypeVar

import msgspec

from ctrlpy.cache import origins
from ctrlpy.model import DecodeError, GroupVersionKind, Request, Resource
from ctrlpy.model.managed_fields import from_stored_json
from ctrlpy.model.tolerance import Fit, tolerating

T = TypeVar("T", bound=Resource)
S = TypeVar("S")

_DEEPEST = 400
_BRACKET_OR_STRING = re.compile(rb'[\[\]{}]|"(?:[^"\\]++|\\.)*+"')


class Owner(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """An owner reference."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Header(msgspec.Struct, rename="camel", gc=False):
    """The metadata of an object or of a list."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] | None = None
    owner_references: tuple[Owner, ...] | None = None
    finalizers: tuple[str, ...] | None = None
    continue_token: str = msgspec.field(default="", name="continue")


class _OnlyMetadata(msgspec.Struct, gc=False):
    """An object, of which only the metadata is parsed."""

    metadata: Header = msgspec.field(default_factory=Header)


class Page(msgspec.Struct, gc=False):
    """One page of a list. Its items stay JSON."""

    metadata: Header = msgspec.field(default_factory=Header)
    items: list[msgspec.Raw] | None = None


class WatchEvent(msgspec.Struct, gc=False):
    """One line of a watch. Its object stays JSON."""

    type: str
    object: msgspec.Raw


class Entry(msgspec.Struct, gc=False, eq=False):
    """One version of one object. Never edited, so it is shared freely."""

    gvk: GroupVersionKind
    key: Request
    uid: str
    resource_version: str
    generation: int
    deleting: bool
    labels: dict[str, str]
    owners: tuple[Owner, ...]
    raw: bytes
    server: str = ""

    @property
    def version(self) -> int:
        return version_number(self.resource_version)

    def decode(self, kind: type[T]) -> T:
        """A private copy of the object. Raises `DecodeError` if it does not fit `kind`."""
        origins.note(self.uid, self.server, self.key)
        obj = from_stored_json(kind, self.raw)
        if not obj.kind:
            obj.api_version, obj.kind = self.gvk.api_version, self.gvk.kind
        return obj

    def decode_tolerantly(self, kind: type[T], fit: Fit = Fit.TYPES) -> T:
        """Like `decode`, for an object that may have been stored before `kind` was tightened."""
        with tolerating(fit):
            return self.decode(kind)

    def document(self) -> dict[str, Any]:
        """The object as plain data. The items of a built-in kind's list do not name their kind."""
        head = {"apiVersion": self.gvk.api_version, "kind": self.gvk.kind}
        return head | msgspec.json.decode(self.raw, type=dict[str, Any])

    def try_decode(self, kind: type[T]) -> T | None:
        try:
            return self.decode(kind)
        except DecodeError:
            return None

    def __repr__(self) -> str:
        return f"<{self.gvk.kind} {self.key} at {self.resource_version}>"


_NO_LABELS: dict[str, str] = {}
_OBJECT = msgspec.json.Decoder(_OnlyMetadata)
_PAGE = msgspec.json.Decoder(Page)
_EVENT = msgspec.json.Decoder(WatchEvent)


def version_number(resource_version: str) -> int:
    """A resource version as a number to compare, or -1 if the server's is not one."""
    return int(resource_version) if resource_version.isdecimal() else -1


def read_header(raw: bytes) -> Header:
    return _read(_OBJECT, raw).metadata


def read_page(body: bytes) -> Page:
    return _read(_PAGE, body)


def read_event(line: bytes) -> WatchEvent:
    return _read(_EVENT, line)


def read_entry(
    gvk: GroupVersionKind, raw: bytes, header: Header | None = None, *, server: str = ""
) -> Entry:
    header = header or read_header(raw)
    intern, labels = sys.intern, header.labels
    return Entry(
        gvk,
        Request(header.name, intern(header.namespace)),
        header.uid,
        header.resource_version,
        header.generation,
        header.deletion_timestamp is not None,
        {intern(key): value for key, value in labels.items()} if labels else _NO_LABELS,
        header.owner_references or (),
        raw,
        server,
    )


def _read(decoder: msgspec.json.Decoder[S], data: bytes) -> S:
    try:
        return decoder.decode(data)
    except RecursionError:
        # The server stores deeper nesting than Python parses, and one such object must not hide
        # its neighbours. What is left of it is still too deep for a model, so it is never misread.
        return decoder.decode(_cut_off_depths(data))


def _cut_off_depths(data: bytes) -> bytes:
    kept, depth, start = [], 0, 0
    for token in _BRACKET_OR_STRING.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                kept.append(data[start : token.start()] + b"null")
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
