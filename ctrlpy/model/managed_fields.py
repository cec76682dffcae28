"""Decodes an object's `managedFields` only when someone looks at them.

They are often half of its JSON, and few reconcilers read them. So they are cut out before the rest
is decoded, and `ObjectMeta` keeps them as JSON until it is asked for them or for its `__dict__`.
"""

import functools
from typing import TypeVar

import msgspec

from ctrlpy.model.base import from_json
from ctrlpy.model.meta import ObjectMeta, postpone_managed_fields
from ctrlpy.model.resource import Resource

T = TypeVar("T", bound=Resource)

_KEY = b'"managedFields":'
_SMALL = 1500
"""Bytes of JSON below which finding the entries costs as much as decoding them."""


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    """Metadata, of which only `managedFields` is found."""

    managed_fields: msgspec.Raw


class _Object(msgspec.Struct, gc=False):
    """An object that has `managedFields`."""

    metadata: _Metadata


_find = msgspec.json.Decoder(_Object).decode


def from_stored_json(kind: type[T], raw: bytes) -> T:
    """Like `from_json`, for an object whose `managedFields` an API server has checked."""
    if len(raw) < _SMALL or not _nothing_looks(kind):
        return from_json(kind, raw)
    try:
        entries = bytes(_find(raw).metadata.managed_fields)
    except (msgspec.DecodeError, RecursionError):
        return from_json(kind, raw)
    before, _, after = raw.partition(_KEY)
    # An embedded object may have that key too.
    if _KEY in after or not (entries.startswith(b"[") and after.startswith(entries)):
        return from_json(kind, raw)
    obj = from_json(kind, b"".join([before, _KEY, b"[]", after[len(entries) :]]))
    if isinstance(obj.metadata, ObjectMeta):
        postpone_managed_fields(obj.metadata, entries)
    return obj


@functools.cache
def _nothing_looks(kind: type[Resource]) -> bool:
    """Whether no code of the class sees the metadata while an object is decoded."""
    field, hooks = kind.__pydantic_fields__["metadata"], kind.__pydantic_decorators__
    return field.annotation is ObjectMeta and not (
        field.metadata
        or kind.__pydantic_post_init__
        or hooks.model_validators
        or hooks.field_validators
        or hooks.root_validators
        or hooks.validators
    )
