"""Schemas of single values, and the constraints that pydantic's metadata puts on any schema."""

import enum
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from ctrlpy.model import duration
from ctrlpy.model.encoding import encode_value

Json = dict[str, Any]

QUANTITY_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE])?$"
TIMEDELTA_PATTERN = "|".join(
    [
        duration.PATTERN,
        r"^[+-]?P[0-9.,TYMWDHS]+$",
        r"^[+-]?[0-9]+ ?[dD]([aA][yY][sS]?)?,? ?([0-9]*:[0-9:.,]+[zZ]?)?$",
        r"^[+-]?[0-9]*:[0-9:.,]+[zZ]?$",
    ]
)
"""The spellings that a model reads: `1h30m`, `PT1H30M`, `2 days, 01:30:00` and `01:30:00`."""
_PLAIN: dict[object, Json] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer", "format": "int64"},
    float: {"type": "number"},
    bytes: {"type": "string", "format": "byte"},
    datetime: {"type": "string", "format": "date-time"},
    duration.Duration: {"type": "string", "pattern": duration.PATTERN},
    timedelta: {"type": "string", "pattern": TIMEDELTA_PATTERN},
}
_SERVER_FORMATS = ("date", "date-time", "email", "ipv4", "ipv6", "uri", "uuid")
_LENGTH_OF = {"array": "Items", "object": "Properties"}


def int_or_string() -> Json:
    return {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}


def of_type(annotation: Any) -> Json | None:
    """None unless the type is written as one string, number or boolean."""
    if not isinstance(annotation, type):
        return None
    if annotation in _PLAIN:
        return dict(_PLAIN[annotation])
    if issubclass(annotation, enum.Enum):
        return of_choices(list(annotation))
    try:
        described = TypeAdapter(annotation).json_schema(mode="serialization")
    except PydanticUserError:
        return None
    # A secret type is written as asterisks, which would destroy the value.
    if described.get("type") != "string" or described.get("writeOnly"):
        return None
    known = described.get("format") in _SERVER_FORMATS
    return {"type": "string", "format": described["format"]} if known else {"type": "string"}


def of_choices(choices: Sequence[Any]) -> Json | None:
    values = [encode_value(choice) for choice in choices if choice is not None]
    kinds = {type(value) for value in values}
    if kinds == {int, str}:
        return int_or_string() | {"enum": values}
    if len(kinds) != 1 or not kinds <= _PLAIN.keys():
        return None
    return _PLAIN[kinds.pop()] | {"enum": values}


def of_union(members: Sequence[Json]) -> Json | None:
    """None unless one structural schema admits just these members."""
    types = {member.get("type") for member in members}
    if all(member.keys() - {"format"} == {"type", "enum"} for member in members):
        return of_choices([value for member in members for value in member["enum"]])
    if types == {"string"} and (_PLAIN[str] in members or _PLAIN[timedelta] in members):
        return {"type": "string"}
    if types == {"integer", "number"} and {"type": "number"} in members:
        return {"type": "number"}
    if types != {"integer", "string"} or len(members) != 2:
        return None
    number, text = sorted(members, key=lambda member: member["type"])
    if "enum" in number:
        return None
    # Unlike enum, a pattern leaves integers alone.
    words = {"pattern": f"^({'|'.join(map(re.escape, text['enum']))})$"} if "enum" in text else {}
    limits = {k: v for k, v in (number | text).items() if k not in ("type", "format", "enum")}
    return int_or_string() | limits | words


def constrain(schema: Json, constraint: object) -> None:
    """Add the limits of `Field(ge=1)`, `StringConstraints` and their like, if it has any."""
    bounds = {"ge": "minimum", "gt": "minimum", "le": "maximum", "lt": "maximum"}
    for name, keyword in (bounds | {"multiple_of": "multipleOf"}).items():
        if isinstance(limit := getattr(constraint, name, None), int | float):
            schema[keyword] = limit
            if name in ("gt", "lt"):
                schema[f"exclusive{keyword.title()}"] = True
    for end in ("min", "max"):
        if (length := getattr(constraint, f"{end}_length", None)) is not None:
            if schema.get("format") == "byte":
                length = (length + 2) // 3 * 4  # The server counts base64 characters.
            schema[end + _LENGTH_OF.get(schema.get("type", ""), "Length")] = length
    if pattern := getattr(constraint, "pattern", None):
        schema["pattern"] = getattr(pattern, "pattern", pattern)
