"""What Kubernetes' schema says of a built-in type, for a CRD that embeds it.

The models themselves say none of this, so that they stay lenient and quick to import.
"""

from typing import Any, NamedTuple

from ctrlpy.codegen.builtin_schemas import KEY_DEFAULTS, SCHEMAS
from ctrlpy.codegen.scalars import Json
from ctrlpy.model.markers import SCHEMA_KEYWORDS, ListKeys, Schema

LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
MAP_TYPE = "x-kubernetes-map-type"
_BLANK = {"string": "", "integer": 0}
_NOT_BLANK = {"string": {"minLength": 1}, "integer": {"minimum": 1}}
_ARGUMENT_FOR = {wire: name for name, wire in SCHEMA_KEYWORDS.items()}


class BuiltInField(NamedTuple):
    """A field as Kubernetes describes it."""

    markers: list[object]
    required: bool
    key_default: Any
    """The value that it has where it is a list's key and was left out, or None."""


def field_of(owner: type, wire_name: str) -> BuiltInField:
    """`owner` is the class that declares the field. For one of the user's, this says nothing."""
    schema = _schema_of(owner)
    keywords = dict(schema.get("properties", {}).get(wire_name, {}))
    markers: list[object] = [ListKeys(*keywords.pop(LIST_KEYS))] if LIST_KEYS in keywords else []
    markers.append(Schema(**{_ARGUMENT_FOR[keyword]: value for keyword, value in keywords.items()}))
    required = wire_name in schema.get("required", ())
    return BuiltInField(markers, required, KEY_DEFAULTS.get(f"{_name_of(owner)}.{wire_name}"))


def map_type_of(model: type) -> str | None:
    """Says whether apply replaces this type as a whole. A subclass is like its base."""
    return next(filter(None, (_schema_of(base).get(MAP_TYPE) for base in model.__mro__)), None)


def fill_missing_keys(schema: Json) -> None:
    """Give the required keys of a list a blank default, and refuse that value in new items.

    An earlier CRD may have let an item be stored without its key. The server cannot match such an
    item with itself, so it would refuse every edit of the object, even the removal of a finalizer.
    With the default it can, and then it overlooks a fault that an edit leaves as it was. The limit
    is on the item, because a default must fit the schema of its own field.
    """
    items, limits = schema.get("items", {}), {}
    for key in schema.get(LIST_KEYS, ()):
        if "default" not in (field := items["properties"][key]):
            field["default"], limits[key] = _BLANK[field["type"]], dict(_NOT_BLANK[field["type"]])
    if limits:
        items["allOf"] = [{"properties": limits}]


def admit(schema: Json, default: Any) -> None:
    """Stop requiring what a default leaves out, as in `PodSpec(restart_policy="Never")`.

    The server refuses a CRD whose defaults do not fit its schema.
    """
    if isinstance(default, list) and "items" in schema:
        items = schema["items"]
        keys = [key for key in schema.get(LIST_KEYS, ()) if key in items.get("required", ())]
        if any(key not in item for item in default for key in keys):
            del schema[LIST_KEYS]
            schema[LIST_TYPE] = "atomic"
            items.pop("allOf", None)
            for key in keys:
                items["properties"][key].pop("default", None)
        for item in default:
            admit(items, item)
    elif isinstance(default, dict):
        properties = schema.get("properties", {})
        for name, value in default.items():
            if isinstance(inner := properties.get(name, schema.get("additionalProperties")), dict):
                admit(inner, value)
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name in default]
            if not schema["required"]:
                del schema["required"]


def _name_of(cls: type) -> str:
    match cls.__module__.split("."):
        case ["ctrlpy", "api", module, *_]:
            return f"{module}.{cls.__name__}"
        case ["ctrlpy", "model", _]:
            return cls.__name__
    return ""


def _schema_of(cls: type) -> Json:
    schema: Json = SCHEMAS.get(_name_of(cls), {})
    return schema
