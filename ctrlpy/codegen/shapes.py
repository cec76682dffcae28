"""Classes for a CRD's schema. What the Python types do not say is kept in markers."""

import builtins
import keyword
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from ctrlpy.codegen import names, source
from ctrlpy.codegen.embedded import LIST_TYPE
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.scalars import Json
from ctrlpy.codegen.schema import PRESERVE
from ctrlpy.codegen.source import Attribute, Brackets, Class
from ctrlpy.model import Model, Resource
from ctrlpy.model.base import wire_name
from ctrlpy.model.markers import SCHEMA_KEYWORDS, Rule

_FROM_CTRLPY = (
    *("IntOrString", "Model", "ObjectMeta", "Quantity", "Resource", "Unstructured"),
    *("Column", "ListKeys", "NoSubresource", "Rule", "Scalable", "Schema"),
)
ORIGINS = {"Annotated": "typing", "Any": "typing", "datetime": "datetime", "Field": "pydantic"}
ORIGINS |= dict.fromkeys(_FROM_CTRLPY, "ctrlpy")
RESERVED = frozenset({*ORIGINS, *keyword.kwlist, *dir(builtins)})

_ARGUMENT_FOR = {wire: name for name, wire in SCHEMA_KEYWORDS.items()}
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_FORMATS = {("string", "date-time"): "datetime", ("string", "byte"): "bytes"}
_FORMATS[("integer", "int64")] = "int"
_DEFAULT_TYPES = {"str": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}
_DEFAULT_TYPES |= dict.fromkeys(("IntOrString", "Quantity"), (int, str))
_EMBEDDED = "x-kubernetes-embedded-resource"


def options(marker: Any, given: Mapping[str, Any]) -> Json:
    """The keywords of a marker that a CRD gives. No name is taken from the CRD itself."""
    named = (field.name for field in fields(marker) if field.kw_only)
    return {name: given[wire_name(name)] for name in named if wire_name(name) in given}


def _markers(rest: Json) -> list[Brackets]:
    rest = dict(rest)
    markers = []
    if rest.get(LIST_TYPE) == "map":
        del rest[LIST_TYPE]
        markers.append(source.call("ListKeys", *rest.pop("x-kubernetes-list-map-keys")))
    for rule in rest.pop("x-kubernetes-validations", ()):
        markers.append(source.call("Rule", rule["rule"], **options(Rule, rule)))
    if rest:
        # First, since ListKeys looks at the defaults of the items.
        markers.insert(
            0, source.call("Schema", **{_ARGUMENT_FOR[k]: rest[k] for k in sorted(rest)})
        )
    return markers


class Shapes:
    """Collects classes, each after those it refers to. Identical nested objects share one."""

    def __init__(self, kinds: Collection[str]) -> None:
        self.classes: dict[str, Class] = {}
        self._taken = {*RESERVED, *kinds}
        self._by_shape: dict[str, str] = {}

    def add_kind(self, name: str, identity: Json, schema: Json) -> Class:
        rest = _checked(schema, [name])
        own = dict(rest.get("properties", {}))
        rest["properties"] = {k: own[k] for k in own if k not in ("apiVersion", "kind", "metadata")}
        kind = replace(self._class(rest, [name], Resource), name=name, identity=identity)
        if limits := own.get("metadata", {}).get("properties"):
            kind.decorators += _markers({"properties": {"metadata": {"properties": limits}}})
        self.classes[name] = kind
        return kind

    def _class(self, rest: Json, trail: list[str], base: type[Model]) -> Class:
        """Takes from `rest` all that describes the class, as opposed to one use of it."""
        properties, required = rest.pop("properties", {}), rest.pop("required", ())
        attributes: dict[str, Attribute] = {}
        for wire in sorted(properties):
            name = names.attribute_name(wire, base, attributes)
            # A new object has no status, whatever the schema says.
            needed = wire in required and (base, wire) != (Resource, "status")
            attributes[name] = self._attribute(name, properties[wire], [*trail, wire], needed)
        use = ("default", "description", "nullable")
        own = {keyword: rest.pop(keyword) for keyword in list(rest) if keyword not in use}
        own.pop("type", None)
        return Class(
            "",
            list(attributes.values()),
            decorators=_markers(own),
            description=rest.get("description", "") if base is Resource else "",
        )

    def _attribute(self, name: str, schema: Json, trail: list[str], required: bool) -> Attribute:
        hint, rest = self._type(schema, trail)
        description = rest.pop("description", "")
        default: str | None = None
        if "default" in rest and type(rest["default"]) in _DEFAULT_TYPES.get(hint, ()):
            default = str(source.literal(rest["default"]))
            # crd_for leaves out these defaults unless they are spelt out.
            if trail[1] != "status" and rest["default"] != "":
                del rest["default"]
        elif required and "default" not in rest:
            hint += " | None" if hint != "Any" and rest.pop("nullable", False) else ""
        elif hint.startswith(("list[", "dict[")):
            default = "[]" if hint.startswith("list[") else "{}"
        elif trail[1:] in (["spec"], ["status"]) and self._can_be_empty(hint):
            default = f"{hint}()"
        else:
            hint, default = hint if hint == "Any" else f"{hint} | None", "None"
        markers: list[source.Expression] = list(_markers(rest))
        if names.needs_alias(name, trail[-1]):
            markers.insert(0, source.call("Field", alias=trail[-1]))
        return Attribute(name, hint, default, markers, description)

    def _can_be_empty(self, hint: str) -> bool:
        cls = self.classes.get(hint)
        return cls is not None and all(field.default is not None for field in cls.attributes)

    def _type(self, schema: Json, trail: list[str], *, item: bool = False) -> tuple[str, Json]:
        """The annotation, and the keywords that it leaves unsaid."""
        rest = _checked(schema, trail)
        kind = rest.pop("type", None)
        if rest.pop("x-kubernetes-int-or-string", False):
            if rest.get("anyOf") == [{"type": "integer"}, {"type": "string"}]:
                del rest["anyOf"]
            if "KMGTPE" not in rest.get("pattern", ""):
                return "IntOrString", rest
            del rest["pattern"]
            return "Quantity", rest
        if (kind, rest.get("format")) in _FORMATS:
            return _FORMATS[kind, rest.pop("format")], rest
        if kind in _SCALARS:
            return _SCALARS[kind], rest
        if kind == "array":
            hint = self._element(rest, "items", trail)
            # Atomic is the server's default, but crd_for would key conditions by type.
            if trail[-1] == "conditions":
                rest.setdefault(LIST_TYPE, "atomic")
            elif rest.get(LIST_TYPE) == "atomic":
                del rest[LIST_TYPE]
            return f"list[{hint}]", rest
        if kind == "object":
            return self._object(rest, trail, item=item), rest
        if kind is not None:
            raise CodegenError(f"{'.'.join(trail)}: {kind!r} is not a type of OpenAPI")
        rest.pop(PRESERVE, None)
        return "Any", rest

    def _element(self, rest: Json, keyword: str, trail: list[str]) -> str:
        hint, inner = self._type(rest.pop(keyword, {}), trail, item=True)
        inner.pop("description", None)
        if hint != "Any" and inner.pop("nullable", False):
            hint += " | None"
        if inner:
            rest[keyword] = inner
        return hint

    def _object(self, rest: Json, trail: list[str], *, item: bool) -> str:
        if not rest.get("properties"):
            rest.pop("properties", None)
            if isinstance(rest.get("additionalProperties"), dict):
                return f"dict[str, {self._element(rest, 'additionalProperties', trail)}]"
            if rest.pop(PRESERVE, False) or rest.pop("additionalProperties", False):
                return "Unstructured" if rest.pop(_EMBEDDED, False) else "dict[str, Any]"
            if trail[-1] == "metadata":
                return "ObjectMeta"
        cls = self._class(rest, trail, Model)
        shape = cls.source()
        if shape not in self._by_shape:
            words = [trail[0], *map(names.pascal_case, trail[1:])]
            words[-1] = names.singular(words[-1]) if item else words[-1]
            # A bare Spec or Status would not say whose it is.
            shortest = 2 if words[-1] in ("Spec", "Status") else 1
            endings = ["".join(words[-n:]) for n in range(shortest, min(len(words), 3) + 1)]
            endings.insert(
                2, words[0] + words[-1] if len(words) > 2 and shortest == 1 else endings[0]
            )
            cls.name = self._by_shape[shape] = names.unused(endings, self._taken)
            cls.description = rest.get("description", "") if item else ""
            self._taken.add(cls.name)
            self.classes[cls.name] = cls
        return self._by_shape[shape]


def _checked(schema: Json, trail: list[str]) -> Json:
    if unknown := sorted(schema.keys() - _ARGUMENT_FOR.keys()):
        raise CodegenError(f"{'.'.join(trail)}: a CRD's schema cannot have {unknown[0]!r}")
    return dict(schema)
