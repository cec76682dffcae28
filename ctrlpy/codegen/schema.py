"""The structural schema of a model. pydantic's own has references and unions, which CRDs forbid."""

import dataclasses
from collections import abc
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, NoReturn, Union, get_args, get_origin

from pydantic import JsonValue, PydanticUndefinedAnnotation
from pydantic.fields import FieldInfo

from ctrlpy.codegen import descriptions, embedded, scalars
from ctrlpy.codegen.embedded import LIST_KEYS, LIST_TYPE, MAP_TYPE
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.scalars import Json
from ctrlpy.model import Condition, Model, ObjectMeta, Resource, Unstructured
from ctrlpy.model.annotations import own_annotations
from ctrlpy.model.base import wire_name
from ctrlpy.model.encoding import encode_durations, encode_value, holds_durations
from ctrlpy.model.markers import (
    Column,
    KeepUnknown,
    ListKeys,
    NoSubresource,
    Rule,
    Scalable,
    Schema,
    markers_of,
)
from ctrlpy.model.scalars import QUANTITY

PRESERVE = "x-kubernetes-preserve-unknown-fields"
_MARKERS = (Column, KeepUnknown, ListKeys, NoSubresource, Rule, Scalable, Schema)
_TEMPLATE_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations"),
    *("ownerReferences", "finalizers"),
)


@dataclass(frozen=True)
class _Place:
    label: str
    """The way here in Python's names, for errors."""
    path: str
    """The way here as a JSONPath."""
    columns: list[Json]
    """Collects the kind's printer columns."""
    within: tuple[object, ...] = ()
    in_status: bool = False
    keep_unknown: bool = False
    keys: tuple[str, ...] = ()
    """The keys of the list whose items are being described."""

    def fail(self, problem: str) -> NoReturn:
        raise CodegenError(f"{self.label}: {problem}")

    def entering(self, definition: Any) -> "_Place":
        if definition in self.within:
            self.fail(
                f"{definition.__name__} contains itself, and a CRD cannot be recursive; "
                "use dict[str, Any] here"
            )
        return replace(self, within=(*self.within, definition))


def describe(kind: type[Resource]) -> tuple[Json, list[Json]]:
    """The schema of a kind, and the printer columns that it declares."""
    place = _Place(kind.__name__, "", [])
    return _schema(kind, [], place), place.columns


def fields_of(model: type[Model]) -> dict[str, FieldInfo]:
    if not model.__pydantic_fields_complete__:
        try:
            model.model_rebuild()
        except PydanticUndefinedAnnotation as error:
            raise CodegenError(
                f"{model.__name__} refers to {error.name}, which its module does not define"
            ) from None
    return model.model_fields


def _schema(annotation: Any, metadata: list[Any], place: _Place) -> Json:
    if get_origin(annotation) is Annotated:
        inner, *extras = get_args(annotation)
        return _schema(inner, [*extras, *metadata], place)
    if isinstance(annotation, NewType):
        return _schema(annotation.__supertype__, metadata, place)
    if type(annotation).__name__ == "TypeAliasType" and annotation is not JsonValue:
        return _schema(annotation.__value__, metadata, place.entering(annotation))
    members = _members(annotation)
    if len(members) == 1 and members[0] is not annotation:
        return _schema(members[0], metadata, place)

    if isinstance(annotation, type) and issubclass(annotation, Model):
        # How an embedded kind is printed and scaled says nothing about the kind that holds it.
        foreign = (Column, Scalable) if place.path and issubclass(annotation, Resource) else ()
        metadata = [m for m in markers_of(annotation) if not isinstance(m, foreign)] + metadata
    if any(isinstance(marker, KeepUnknown) for marker in metadata):
        place = replace(place, keep_unknown=True)
    if keys := [marker.keys for marker in metadata if isinstance(marker, ListKeys)]:
        place = replace(place, keys=keys[-1])
    if any(marker is QUANTITY for marker in metadata):
        schema: Json = scalars.int_or_string() | {"pattern": scalars.QUANTITY_PATTERN}
    else:
        schema = _shape(annotation, place)
    for marker in metadata:
        _mark(schema, marker, place)
    if schema.get("type") == "array" and LIST_TYPE not in schema:
        named = place.path.endswith(".conditions") and "type" in schema["items"].get("required", ())
        item = next(iter(get_args(annotation)), None)
        if isinstance(item, type) and issubclass(item, Model) and "type" in fields_of(item):
            # A built-in type is keyed only where Kubernetes keys it, or the user says so.
            built_in = embedded.field_of(_owner(item, "type"), "type").required
            named = issubclass(item, Condition) or (named and not built_in)
        if named:
            _key_list(schema, ("type",), place)
    return schema


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) in (Union, UnionType):
        return [member for member in get_args(annotation) if member is not NoneType]
    return [annotation]


def _admits_none(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _admits_none(arguments[0])
    return origin in (Union, UnionType, Literal) and (NoneType in arguments or None in arguments)


def _shape(annotation: Any, place: _Place) -> Json:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in (Any, object, JsonValue):
        return {PRESERVE: True}
    if origin in (Union, UnionType):
        members = [_schema(member, [], place) for member in _members(annotation)]
        return scalars.of_union(members) or place.fail(
            "a CRD cannot express this union; use one model with an optional field for each "
            "choice, or Any"
        )
    if origin is Literal:
        return scalars.of_choices(arguments) or place.fail("give all choices the same type")
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        return _map(*(arguments or (str, Any)), place=place)
    if origin is tuple and arguments and arguments[1:] != (...,):
        place.fail("a CRD cannot express a tuple of fixed length; use a list or a model")
    if origin in (list, tuple, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set):
        schema: Json = {
            "type": "array",
            "items": _element(arguments[0] if arguments else Any, place),
        }
        if origin in (set, frozenset, abc.Set):
            if schema["items"].get("type") in ("object", "array"):
                place.fail("a set must hold scalars; use a list, with ListKeys for unique models")
            schema[LIST_TYPE] = "set"
        return schema
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return _object(annotation, place.entering(annotation))
    return scalars.of_type(annotation) or place.fail(
        f"a CRD cannot express {getattr(annotation, '__name__', annotation)}; use a subclass of "
        "Model, a list, a dict or a scalar"
    )


def _element(annotation: Any, place: _Place) -> Json:
    schema = _schema(annotation, [], replace(place, path=f"{place.path}[*]"))
    return schema | {"nullable": True} if _admits_none(annotation) else schema


def _map(key: Any, value: Any, *, place: _Place) -> Json:
    if key is not Any and _schema(key, [], place).get("type") != "string":
        place.fail("the keys of a map must be strings")
    values = _element(value, place)
    if values == {PRESERVE: True}:
        return {"type": "object", PRESERVE: True}
    return {"type": "object", "additionalProperties": values}


def _object(model: type[Model], place: _Place) -> Json:
    is_root, is_kind = not place.path, issubclass(model, Resource)
    untyped = model is Resource or issubclass(model, Unstructured)
    if untyped and not is_root:
        return {"type": "object", "x-kubernetes-embedded-resource": True, PRESERVE: True}
    if is_kind and not is_root:
        place = replace(place, columns=[])
    properties: Json = {}
    required = []
    for name, field in fields_of(model).items():
        wire = field.alias or name
        step = wire.replace(".", r"\.")
        inner = replace(place, label=f"{place.label}.{name}", path=f"{place.path}.{step}")
        if wire in properties:
            inner.fail(f"another field already has the wire name {wire!r}")
        if is_root and wire == "metadata":
            properties[wire] = {"type": "object"}
        elif model is not ObjectMeta or wire in _TEMPLATE_METADATA:
            in_status = place.in_status or (is_kind and wire == "status")
            # A key's default is not written by the model, so even in status the server needs it.
            inner = replace(inner, in_status=in_status and wire not in place.keys, keys=())
            built_in = embedded.field_of(_owner(model, name), wire)
            properties[wire] = _field(model, name, field, built_in.markers, inner)
            if any(isinstance(marker, ListKeys) for marker in built_in.markers):
                embedded.fill_missing_keys(properties[wire])
            if wire in place.keys and built_in.key_default is not None:
                properties[wire]["default"] = built_in.key_default
            required += [wire] * (field.is_required() or built_in.required)
    schema = {
        "description": descriptions.of_class(model),
        "type": "object",
        "required": required,
        "properties": properties,
        PRESERVE: untyped or place.keep_unknown,
        MAP_TYPE: None if is_root else embedded.map_type_of(model),
    }
    return {keyword: value for keyword, value in schema.items() if value}


def _owner(model: type[Model], name: str) -> type:
    return next(base for base in model.__mro__ if name in own_annotations(base))


def _field(
    model: type[Model], name: str, field: FieldInfo, markers: list[object], place: _Place
) -> Json:
    schema = _schema(field.annotation, [*markers, *field.metadata], place)
    if description := field.description or descriptions.of_attribute(model, name):
        schema["description"] = description
    if field.is_required():
        return schema | {"nullable": True} if _admits_none(field.annotation) else schema
    fixed = issubclass(model, Resource) and name in Resource.model_fields
    if not (place.in_status or fixed or descriptions.is_built_in(_owner(model, name))):
        default = _default(field)
        # Beside a constraint that it breaks, "" only stands for "not given".
        placeholder = default == "" and schema.keys() & {"minLength", "pattern", "enum"}
        if default not in (None, [], {}) and not placeholder:
            schema.setdefault("default", default)
    embedded.admit(schema, schema.get("default"))
    return schema


def _default(field: FieldInfo) -> Any:
    if field.default_factory_takes_validated_data:
        return None
    encode = encode_durations if holds_durations(field.annotation) else encode_value
    default = encode(field.get_default(call_default_factory=True))
    if isinstance(field.default, set | frozenset):
        return sorted(default)
    # A factory of a single value, such as the time, is there to give a new one each time.
    return default if field.default_factory is None or isinstance(default, list | dict) else None


def _mark(schema: Json, marker: Any, place: _Place) -> None:
    match marker:
        case type() if marker in _MARKERS:
            place.fail(f"write {marker.__name__}(...), with the parentheses")
        case FieldInfo():
            schema |= {"description": marker.description} if marker.description else {}
            for constraint in marker.metadata:
                _mark(schema, constraint, place)
        case ListKeys():
            _key_list(schema, marker.keys, place)
        case Rule():
            schema.setdefault("x-kubernetes-validations", []).append(_given(marker))
        case Column():
            place.columns.append(_column(marker, schema, place))
        case Schema():
            _merge(schema, encode_value(marker.keywords))
        case Scalable() if place.path:
            place.fail("Scalable belongs on the kind's class, as a decorator")
        case NoSubresource() if not place.path.endswith(".status"):
            place.fail("NoSubresource belongs on the kind's status field")
        case _:
            scalars.constrain(schema, marker)


def _given(marker: Rule | Column) -> Json:
    values = dataclasses.asdict(marker)
    return {wire_name(name): value for name, value in values.items() if value is not None}


def _column(marker: Column, schema: Json, place: _Place) -> Json:
    if not (marker.path or place.path):
        place.fail(f'the column {marker.name!r} needs a path, such as path=".spec.size"')
    kind = "string"
    if not marker.path and "[*]" not in place.path:
        if schema.get("type") in ("integer", "number", "boolean"):
            kind = schema["type"]
        elif schema.get("format") == "date-time":
            kind = "date"
    column = {"name": marker.name, "type": kind} | _given(marker)
    column["jsonPath"] = column.pop("path", place.path)
    return column


def _key_list(schema: Json, keys: tuple[str, ...], place: _Place) -> None:
    properties = schema.get("items", {}).get("properties")
    if not properties:
        place.fail("ListKeys needs a list of models; for unique scalars use a set")
    for key in keys:
        if key not in properties:
            place.fail(f"the items have no field {key!r} to use as key: {', '.join(properties)}")
        if properties[key].get("type") in ("object", "array"):
            place.fail(f"the key {key!r} must be a string, number or boolean")
        # The server insists that every item has its keys.
        if "default" not in properties[key] and key not in schema["items"].get("required", ()):
            schema["items"].setdefault("required", []).append(key)
    schema |= {LIST_TYPE: "map", LIST_KEYS: list(keys)}


def _merge(schema: Json, overlay: Json) -> None:
    for keyword, value in overlay.items():
        if isinstance(value, dict) and isinstance(schema.get(keyword), dict):
            _merge(schema[keyword], value)
        else:
            schema[keyword] = value
