"""The parts that all kinds share."""

from datetime import datetime
from typing import Any

from ctrlpy.model.base import Model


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


class Condition(Model):
    """One aspect of an object's state."""

    type: str
    status: str
    """"True", "False" or "Unknown". `ctrlpy.conditions` sets it together with the other fields."""
    observed_generation: int | None = None
    last_transition_time: datetime | None = None
    reason: str = ""
    message: str = ""
