"""Reading objects that were stored before their model was tightened.

pydantic has no switch that turns constraints off, so a second validator is built from the model's
core schema without them. It makes instances of the model's own classes.
"""

import enum
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import CoreConfig, SchemaValidator, core_schema


class Fit(enum.Enum):
    """How well data must fit a model."""

    EXACT = enum.auto()
    TYPES = enum.auto()
    """Bounds, patterns, the choices of an enum and the objections of validators are waived."""
    ANY = enum.auto()
    """Besides, a field of the wrong type holds its plain data, and a missing one holds None."""


demanded_fit: ContextVar[Fit] = ContextVar("demanded_fit", default=Fit.EXACT)

_CONSTRAINTS = frozenset(
    {
        *("ge", "gt", "le", "lt", "multiple_of", "max_digits", "decimal_places", "allow_inf_nan"),
        *("min_length", "max_length", "pattern", "now_op", "tz_constraint"),
        *("strict", "extra_behavior"),
    }
)
_INNER_SCHEMAS = frozenset(
    {
        *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema"),
        *("lax_schema", "strict_schema", "json_schema", "python_schema", "steps", "definitions"),
    }
)
_SCALARS = {str: "str", int: "int", float: "float", bool: "bool", type(None): "none"}


@contextmanager
def tolerating(fit: Fit) -> Iterator[None]:
    """Within this, models are read and built from data that fits only as well as `fit` says."""
    token = demanded_fit.set(fit)
    try:
        yield
    finally:
        demanded_fit.reset(token)


@functools.cache
def tolerant_validator(model: type[BaseModel], fit: Fit, *, by_name: bool) -> SchemaValidator:
    model.model_rebuild()
    config = CoreConfig(
        extra_fields_behavior="allow",
        hide_input_in_errors=True,
        title=model.__name__,
        val_json_bytes="base64",
        validate_by_name=by_name,
    )
    return SchemaValidator(_relaxed(model.__pydantic_core_schema__, fit), config)


def _relaxed(schema: Any, fit: Fit) -> Any:
    if isinstance(schema, list | tuple):
        return type(schema)(_relaxed(each, fit) for each in schema)
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in _CONSTRAINTS}
    for key, inner in node.items():
        if key in ("fields", "choices") and isinstance(inner, dict):
            node[key] = {name: _relaxed(each, fit) for name, each in inner.items()}
        elif key in ("fields", "choices") or key in _INNER_SCHEMAS:
            node[key] = _relaxed(inner, fit)
    kind, ref = node["type"], node.get("ref")
    if kind == "model" and not node.get("root_model"):
        build = functools.partial(_instance, node["cls"])
        return core_schema.no_info_wrap_validator_function(build, node["schema"], ref=ref)
    if kind == "literal":
        return _like(node["expected"], ref)
    if kind == "enum":
        member = functools.partial(_member, node["cls"])
        values = _like([each.value for each in node["members"]], None)
        return core_schema.no_info_wrap_validator_function(member, values, ref=ref)
    if kind in ("function-before", "function-after", "function-wrap"):
        call = _without_objections(node["function"]["function"], wraps=kind == "function-wrap")
        node["function"] = node["function"] | {"function": call}
    if kind == "model-field" and fit is Fit.ANY:
        field = node["schema"]
        if field["type"] != "default":
            field = core_schema.with_default_schema(field, default=None)
        inner = core_schema.no_info_wrap_validator_function(_as_it_is, field["schema"])
        node["schema"] = field | {"schema": inner}
    return node


def _like(choices: list[Any], ref: str | None) -> Any:
    """The schema of these choices, and of any other value of their types."""
    plain = (each.value if isinstance(each, enum.Enum) else each for each in choices)
    names = dict.fromkeys(_SCALARS.get(type(each), "any") for each in plain)
    members: list[Any] = [core_schema.literal_schema(choices), *({"type": name} for name in names)]
    return core_schema.union_schema(members, mode="left_to_right", ref=ref)


def _instance(cls: type[BaseModel], value: Any, validate: Callable[[Any], Any]) -> BaseModel:
    if isinstance(value, cls):
        return value
    values, unknown, given = validate(value)
    obj = cls.__new__(cls)
    state = {"__pydantic_extra__": unknown, "__pydantic_fields_set__": given}
    obj.__setstate__({"__dict__": values, "__pydantic_private__": None, **state})
    with suppress(Exception):
        obj.model_post_init(None)
    return obj


def _member(cls: type[enum.Enum], value: Any, validate: Callable[[Any], Any]) -> enum.Enum:
    """A value that the enum has lost still gets `.value`, and equals none of its members."""
    if isinstance(value, cls):
        return value
    value = validate(value)
    with suppress(ValueError):
        return cls(value)
    base: Any = next((each for each in (str, int, float) if issubclass(cls, each)), None)
    member: enum.Enum = base.__new__(cls, value) if base else object.__new__(cls)
    member._name_, member._value_ = str(value), value
    return member


def _without_objections(validator: Callable[..., Any], *, wraps: bool) -> Callable[..., Any]:
    """A validator still runs, since it may also convert. If it raises, it is left out."""

    def call(value: Any, *rest: Any) -> Any:
        try:
            return validator(value, *rest)
        except Exception:
            return rest[0](value) if wraps else value

    return call


def _as_it_is(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return value
