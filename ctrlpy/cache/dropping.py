"""Takes the fields that no reader needs out of an object, before the cache holds it."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin

import msgspec

from ctrlpy.model import Model, Resource

FieldPath: TypeAlias = tuple[str, ...]
"""The keys that lead to a field, as they are spelt in JSON."""

MANAGED_FIELDS = ("metadata", "managedFields")
_ANNOTATIONS = ("metadata", "annotations")
_read_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def without(raw: bytes, dropped: Sequence[FieldPath]) -> bytes:
    for path in dropped:
        # A value that is no map, or is nested too deeply to read, stays as it is.
        with suppress(msgspec.ValidationError, RecursionError):
            raw = _without(raw, path)
    return raw


def _without(raw: bytes, path: FieldPath) -> bytes:
    fields, key = _read_keys(raw), path[0]
    if key not in fields:
        return raw
    if path[1:]:
        fields[key] = msgspec.Raw(_without(bytes(fields[key]), path[1:]))
    else:
        del fields[key]
    # The encoder leaves spare room at the end, which the cache would hold on to.
    return bytes(memoryview(msgspec.json.encode(fields)))


def touches(patch: Any, path: FieldPath) -> bool:
    """Whether a merge patch names this field, or replaces a map that holds it."""
    if not (path and isinstance(patch, Mapping)):
        return True
    return path[0] in patch and touches(patch[path[0]], path[1:])


def droppable(kind: type[Resource], field: str | Sequence[str]) -> FieldPath:
    """The path of `field`. Raises `ValueError` if objects of this kind cannot do without it."""
    path = tuple(field.split(".") if isinstance(field, str) else field)
    if why := _objection(kind, path):
        raise ValueError(f"cannot drop {field!r} of {kind.__name__}: {why}")
    return path


def _objection(kind: type[Resource], path: FieldPath) -> str | None:
    if not (path and all(isinstance(key, str) and key for key in path)):
        return 'name a field, such as "status.images"'
    spare = path[:2] in (MANAGED_FIELDS, _ANNOTATIONS)
    if path[0] in ("apiVersion", "kind", "metadata") and not spare:
        return "of an object's identity and metadata, only managedFields and annotations can go"
    shape: Any = kind
    for depth, key in enumerate(path, 1):
        if isinstance(shape, type) and issubclass(shape, Model):
            shape.model_rebuild()
            fields = {each.alias or name: each for name, each in shape.model_fields.items()}
            if key not in fields:
                # A partial model holds other fields as plain data, so only a near miss is a typo.
                close = difflib.get_close_matches(key, fields, n=1, cutoff=0.8)
                return f"did you mean {close[0]!r}?" if close else None
            if depth == len(path) and fields[key].is_required():
                return f"{shape.__name__} requires it"
            shape = _unless_none(fields[key].annotation)
        elif get_origin(shape) is dict:
            shape = _unless_none(get_args(shape)[1])
        elif get_origin(shape) is list:
            return "a list is saved whole, so it can only be dropped whole"
        elif shape is str:
            return "give a key that has dots in a list, as in [..., 'annotations', 'a.b/c']"
    return None


def _unless_none(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    others = [each for each in get_args(annotation) if each is not NoneType]
    return others[0] if len(others) == 1 else Any
