"""Which fields an object's conditions have, and so which rules they follow."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args, get_origin

from ctrlpy.model import Condition, Model, Resource, Unstructured
from ctrlpy.model.base import wire_name

Severity = Literal["Error", "Warning", "Info"]
"""How bad a False condition is, in the severity dialect."""
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_MAX_MESSAGE = 32768
_MAX_SEVERITY_MESSAGE = 10240
_USUAL = ("type", "status", "reason", "message", "last_transition_time")
_OPTIONAL = ("severity", "observed_generation", "last_update_time")


class SeverityCondition(Model):
    """A condition of Cluster API up to v1beta1: `severity` says how bad False is."""

    type: str
    """What the condition is about, such as Ready."""
    status: str
    """True, False or Unknown."""
    severity: str = ""
    """Error, Warning or Info while the status is False; otherwise empty."""
    last_transition_time: datetime | None = None
    """When any other field last changed."""
    reason: str = ""
    """Why it is not True, in one CamelCase word."""
    message: str = ""
    """The details, for people."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The fields and rules of one style of condition."""

    fields: Mapping[str, str]
    """The wire name of each attribute."""
    required: frozenset[str]
    """Attributes that are written even when empty."""
    max_message: int
    strict: bool = False
    """Whether the server checks type, status and reason as it does for `metav1.Condition`."""
    item: type[Model] | None = None
    """None where conditions are plain dicts."""
    status: type[Model] | None = None
    """None where the status is a plain dict."""

    @property
    def has_severity(self) -> bool:
        return "severity" in self.fields


def dialect_of(obj: Resource, items: list[Any], *, severity: bool = False) -> Dialect:
    """Plain dicts have no model, so their dialect is read off the conditions already there."""
    status, typed = layout(type(obj))
    if typed:
        return typed
    seen = {key for item in items for key in item}
    names = [*_USUAL, *(name for name in _OPTIONAL if wire_name(name) in seen)]
    if severity:
        names.append("severity")
    elif not items:
        names.append("observed_generation")
    return Dialect(
        fields={name: wire_name(name) for name in names},
        required=frozenset(() if "severity" in names else ("message",)),
        max_message=_MAX_SEVERITY_MESSAGE if "severity" in names else _MAX_MESSAGE,
        status=status,
    )


@functools.cache
def layout(kind: type[Resource]) -> tuple[type[Model] | None, Dialect | None]:
    """The model of a kind's status and the dialect of its conditions, each None if untyped."""
    if issubclass(kind, Unstructured):
        return None, None
    status = _model_of(kind, "status", kind)
    item = status and _model_of(status, "conditions", kind)
    if item is None:
        return status, None
    fields = item.model_fields
    if not {"type", "status"} <= fields.keys():
        raise TypeError(f"{item.__name__} needs the fields type and status to be a condition")
    strict = issubclass(item, Condition) and "severity" not in fields
    required = {name for name, field in fields.items() if field.is_required()}
    limits = [_MAX_SEVERITY_MESSAGE if "severity" in fields else _MAX_MESSAGE]
    if "message" in fields:
        limits += [m.max_length for m in fields["message"].metadata if hasattr(m, "max_length")]
    return status, Dialect(
        fields={name: field.alias or name for name, field in fields.items()},
        required=frozenset(required | {"message"} if strict else required),
        max_message=min(limits),
        strict=strict,
        item=item,
        status=status,
    )


def _model_of(holder: type[Model], name: str, kind: type[Resource]) -> type[Model] | None:
    holder.model_rebuild()
    field = holder.model_fields.get(name)
    for part in _parts(field.annotation) if field else ():
        if part is dict or part is Any:
            return None
        if isinstance(part, type) and issubclass(part, Model):
            return part
    raise TypeError(
        f"{kind.__name__} has no status.conditions; "
        "give its status model the field `conditions: list[Condition] = []`"
    )


def _parts(annotation: object) -> Iterator[object]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _parts(argument)
