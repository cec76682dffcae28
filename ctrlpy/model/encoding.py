"""From models to their wire form.

pydantic's own dump cannot leave out an untouched default and still see an edit in place.
"""

import base64
import enum
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, TypeAlias, get_args

import msgspec
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from ctrlpy.model.duration import Duration
from ctrlpy.model.scalars import MICROSECONDS
from ctrlpy.model.standins import StandIn

_BYTES_FIELDS = tuple(
    shape for base in (bytes, list[bytes], dict[str, bytes]) for shape in (base, base | None)
)
_PLAIN = frozenset({str, int, bool, float, type(None)})
_COMPARABLE = _PLAIN | {list, dict}


_Slot: TypeAlias = tuple[str, str, Any, Callable[[Any], Any]]
"""A field's attribute, wire name, default in wire form and encoder. Plain tuples unpack fastest."""


class WireModel(BaseModel, defer_build=True):
    """What the encoder needs of `Model`."""

    __wire_slots__: ClassVar[tuple[_Slot, ...]] = ()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__wire_slots__ = ()


def encode_model(model: WireModel) -> dict[str, Any]:
    cls = type(model)
    slots = cls.__wire_slots__ or _plan(cls)
    values = model.__dict__
    given = model.__pydantic_fields_set__
    unknown = model.__pydantic_extra__
    if unknown:
        # pydantic counts unknown keys as given, even one that is spelt like an attribute.
        given = given - unknown.keys()
    out: dict[str, Any] = {}
    for name, wire, default, encode in slots:
        value = values[name]
        if name in given:
            out[wire] = value if type(value) in _PLAIN and encode is encode_value else encode(value)
        elif value is None or (type(value) in _COMPARABLE and value == default):
            continue
        elif (encoded := encode(value)) != default:
            out[wire] = encoded
    if unknown:
        for key, value in unknown.items():
            if key not in out:
                out[key] = encode_value(value)
    return out


def encode_value(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        if not value:
            return {}
        return {k: v if type(v) in _PLAIN else encode_value(v) for k, v in value.items()}
    if kind is list or kind is tuple:
        return [v if type(v) in _PLAIN else encode_value(v) for v in value]
    # isinstance would go through the slow check of an abstract base class.
    if WireModel in kind.__mro__:
        return encode_model(value)
    if kind in _PLAIN:
        return value
    if kind is datetime and value.utcoffset() is not None:
        return msgspec.to_builtins(value)
    if isinstance(value, StandIn):
        return encode_value(value.wire_form())
    if isinstance(value, datetime):
        return _timestamp(value, "auto")
    if isinstance(value, Duration):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, enum.Enum):
        return encode_value(value.value)
    if isinstance(value, Mapping):
        return encode_value(dict(value))
    return to_jsonable_python(value)


def _timestamp(moment: datetime, precision: str) -> str:
    if moment.utcoffset() is None:
        moment = moment.astimezone(UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def _encode_micro_time(value: Any) -> Any:
    if isinstance(value, StandIn):
        value = value.wire_form()
    # The server accepts exactly six digits here, even if all are zero.
    if isinstance(value, datetime):
        return _timestamp(value, "microseconds")
    return encode_value(value)


def holds_bytes(annotation: object) -> bool:
    return annotation in _BYTES_FIELDS


def text_as_bytes(value: Any) -> Any:
    """Text in a field of bytes means its UTF-8. Left alone, it would be taken for base64."""
    if isinstance(value, dict):
        return {key: text_as_bytes(each) for key, each in value.items()}
    if isinstance(value, list):
        return [text_as_bytes(each) for each in value]
    return value.encode() if isinstance(value, str) else value


def _encode_bytes(value: Any) -> Any:
    return encode_value(text_as_bytes(value))


def _is_micro_time(annotation: object) -> bool:
    return annotation is MICROSECONDS or any(map(_is_micro_time, get_args(annotation)))


def encode_durations(value: Any) -> Any:
    """Arithmetic on a `Duration` gives a plain `timedelta`, whose ISO form the CRD would refuse."""
    if isinstance(value, StandIn):
        value = value.wire_form()
    if isinstance(value, Mapping):
        return {key: encode_durations(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [encode_durations(each) for each in value]
    return encode_value(Duration(value) if isinstance(value, timedelta) else value)


def holds_durations(annotation: object) -> bool:
    return annotation is Duration or any(map(holds_durations, get_args(annotation)))


def _encoder_of(field: FieldInfo) -> Callable[[Any], Any]:
    if any(map(_is_micro_time, (field.annotation, *field.metadata))):
        return _encode_micro_time
    if holds_durations(field.annotation):
        return encode_durations
    return _encode_bytes if holds_bytes(field.annotation) else encode_value


def _plan(cls: type[WireModel]) -> tuple[_Slot, ...]:
    if not cls.__pydantic_fields_complete__:
        cls.model_rebuild()
    slots = []
    for name, field in cls.__pydantic_fields__.items():
        encode = _encoder_of(field)
        fixed = not field.is_required() and not field.default_factory_takes_validated_data
        default = encode(field.get_default(call_default_factory=True)) if fixed else None
        slots.append((name, field.alias or name, default, encode))
    cls.__wire_slots__ = tuple(slots)
    return cls.__wire_slots__
