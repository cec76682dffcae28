"""What a CRD can say and a Python type cannot. The API server enforces these; models do not.

A marker goes on a field as `Annotated` metadata, or on a class as a decorator.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

from ctrlpy.model.base import Model, wire_name

M = TypeVar("M", bound=type[Model])

SCHEMA_KEYWORDS = {
    name: name.replace("_", "-") if name.startswith("x_") else wire_name(name)
    for name in (
        *("type", "format", "title", "description", "example", "external_docs", "default"),
        *("nullable", "enum", "pattern", "min_length", "max_length", "multiple_of"),
        *("minimum", "maximum", "exclusive_minimum", "exclusive_maximum"),
        *("items", "min_items", "max_items", "unique_items"),
        *("properties", "additional_properties", "required", "min_properties", "max_properties"),
        *("all_of", "any_of", "one_of", "not_"),
        *("x_kubernetes_embedded_resource", "x_kubernetes_int_or_string"),
        *("x_kubernetes_list_type", "x_kubernetes_list_map_keys", "x_kubernetes_map_type"),
        *("x_kubernetes_preserve_unknown_fields", "x_kubernetes_validations"),
    )
}


class _Decorator:
    def __call__(self, model: M) -> M:
        if not (isinstance(model, type) and issubclass(model, Model)):
            raise TypeError(f"{type(self).__name__} decorates a subclass of Model, not {model!r}")
        # Decorators run from the bottom up, and markers count in reading order.
        type.__setattr__(model, "__markers__", (self, *vars(model).get("__markers__", ())))
        return model


def markers_of(model: type[Model]) -> list[object]:
    """The markers that decorate a class, those of its bases first."""
    return [mark for base in reversed(model.__mro__) for mark in vars(base).get("__markers__", ())]


class ListKeys:
    """On a list of models: items are unique by these wire names, and apply merges by them."""

    def __init__(self, key: str, /, *more: str) -> None:
        self.keys = (key, *more)


@dataclass(frozen=True)
class Rule(_Decorator):
    """On a field or class: a CEL expression over `self`, in wire names, that must hold."""

    rule: str
    _: KW_ONLY
    message: str | None = None
    message_expression: str | None = None
    reason: str | None = None
    field_path: str | None = None
    optional_old_self: bool | None = None


@dataclass(frozen=True)
class Column(_Decorator):
    """A column of `kubectl get`: on a field, or on the kind with a JSONPath as `path`.

    `type` defaults to the field's, or to "string". A `priority` above 0 shows with `-o wide` only.
    """

    name: str
    _: KW_ONLY
    path: str | None = None
    type: str | None = None
    format: str | None = None
    description: str | None = None
    priority: int | None = None


@dataclass(frozen=True, kw_only=True)
class Scalable(_Decorator):
    """On a kind: serve the scale subresource from the fields at these wire paths."""

    spec: str = ".spec.replicas"
    status: str = ".status.replicas"
    selector: str | None = None


class KeepUnknown(_Decorator):
    """On a field or class: the server keeps fields that the model lacks, at every depth below."""


class NoSubresource:
    """On `status`: it is written with the rest of the object, not through `/status`."""


class Schema(_Decorator):
    """On a field or class: OpenAPI keywords in snake_case, merged over the generated schema.

    Nested schemas are plain dicts in wire form: `Schema(max_items=8, items={"maxLength": 63})`.
    """

    def __init__(self, **keywords: Any) -> None:
        if unknown := sorted(keywords.keys() - SCHEMA_KEYWORDS.keys()):
            known = ", ".join(SCHEMA_KEYWORDS)
            raise TypeError(f"Schema has no keyword {unknown[0]!r}; use one of {known}")
        self.keywords = {SCHEMA_KEYWORDS[name]: value for name, value in keywords.items()}
