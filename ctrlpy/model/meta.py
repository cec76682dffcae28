"""The parts that all kinds share."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from pydantic import BaseModel

from ctrlpy.model.base import Model, from_json

T = TypeVar("T")

_POSTPONED = "managed_fields as JSON"
_values = vars(BaseModel)["__dict__"]
"""Reaches a model's values past the `__dict__` that `ObjectMeta` defines."""


class OwnerReference(Model):
    """Names an owner, with which the object is deleted. `ctrlpy.owners` edits these."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ManagedFieldsEntry(Model):
    """The server's record of the fields that one writer has set."""

    manager: str | None = None
    operation: str | None = None
    api_version: str | None = None
    time: datetime | None = None
    fields_type: str | None = None
    fields_v1: dict[str, Any] = {}
    subresource: str | None = None


class ObjectMeta(Model):
    """An object's `metadata`. The fields are those of Kubernetes."""

    name: str = ""
    generate_name: str | None = None
    namespace: str = ""
    self_link: str | None = None
    uid: str = ""
    resource_version: str = ""
    generation: int | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []
    finalizers: list[str] = []
    managed_fields: list[ManagedFieldsEntry] = []

    # Every way to copy, compare, dump or list a model goes through `__dict__`.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "managed_fields" and name in (values := self.__dict__):
                return values[name]
            return super().__getattr__(name)

        def __delattr__(self, name):
            _all_values(self)
            super().__delattr__(name)

        __dict__ = property(lambda self: _all_values(self), _values.__set__)


def _all_values(metadata: ObjectMeta) -> dict[str, Any]:
    values: dict[str, Any] = _values.__get__(metadata)
    if entries := values.get(_POSTPONED):
        raws = msgspec.json.decode(entries, type=list[msgspec.Raw])
        decoded = [from_json(ManagedFieldsEntry, bytes(raw)) for raw in raws]
        # Another thread may be doing the same.
        values.setdefault("managed_fields", decoded)
        values.pop(_POSTPONED, None)
    return values


def postpone_managed_fields(metadata: ObjectMeta, entries: bytes) -> None:
    """Give `metadata` these `managedFields`, to be decoded on first use."""
    values = _values.__get__(metadata)
    del values["managed_fields"]
    values[_POSTPONED] = entries


def without_managed_fields(look: Callable[[], T], metadata: ObjectMeta) -> T:
    """Call `look` while `metadata` has no `managedFields`, so that it spends no time on them."""
    values = _values.__get__(metadata)
    name = _POSTPONED if _POSTPONED in values else "managed_fields"
    entries = values.pop(name)
    values["managed_fields"] = []
    try:
        return look()
    finally:
        del values["managed_fields"]
        values[name] = entries


class Condition(Model):
    """One aspect of an object's state."""

    type: str
    status: str
    """"True", "False" or "Unknown". `ctrlpy.conditions` sets it together with the other fields."""
    observed_generation: int | None = None
    last_transition_time: datetime | None = None
    reason: str = ""
    message: str = ""
