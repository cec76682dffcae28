"""Kubernetes objects as Python objects."""

from ctrlpy.model.base import Model
from ctrlpy.model.decoding import DecodeError
from ctrlpy.model.duration import Duration
from ctrlpy.model.markers import (
    Column,
    KeepUnknown,
    ListKeys,
    NoSubresource,
    Rule,
    Scalable,
    Schema,
)
from ctrlpy.model.meta import Condition, ManagedFieldsEntry, ObjectMeta, OwnerReference
from ctrlpy.model.resource import (
    Definition,
    GroupVersionKind,
    MetadataOnly,
    Request,
    Resource,
    Unstructured,
)
from ctrlpy.model.scalars import IntOrString, MicroTime, Quantity, parse_quantity
from ctrlpy.model.selectors import (
    Labels,
    LabelSelector,
    LabelSelectorRequirement,
    Selector,
    SelectorError,
)

__all__ = [
    "Column",
    "Condition",
    "DecodeError",
    "Definition",
    "Duration",
    "GroupVersionKind",
    "IntOrString",
    "KeepUnknown",
    "LabelSelector",
    "LabelSelectorRequirement",
    "Labels",
    "ListKeys",
    "ManagedFieldsEntry",
    "MetadataOnly",
    "MicroTime",
    "Model",
    "NoSubresource",
    "ObjectMeta",
    "OwnerReference",
    "Quantity",
    "Request",
    "Resource",
    "Rule",
    "Scalable",
    "Schema",
    "Selector",
    "SelectorError",
    "Unstructured",
    "parse_quantity",
]
