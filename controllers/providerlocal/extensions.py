"""What all of Gardener's extension kinds have in common."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from ctrlpy import Column, Model, Resource

GROUP = "extensions.gardener.cloud"
VERSION = "v1alpha1"

Operation: TypeAlias = Literal["Create", "Reconcile", "Delete", "Migrate", "Restore"]


class SecretRef(Model):
    name: str = ""
    namespace: str = ""


class GardenerCondition(Model):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    last_update_time: datetime
    codes: list[str] = []


class LastOperation(Model):
    type: str
    state: str
    progress: int
    description: str
    last_update_time: datetime


class LastError(Model):
    description: str
    last_update_time: datetime | None = None
    codes: list[str] = []


class ExtensionSpec(Model):
    type: Annotated[str, Column("Type")]
    """Which extension is responsible."""
    provider_config: dict[str, Any] | None = None


class ExtensionStatus(Model):
    conditions: list[GardenerCondition] = []
    last_error: LastError | None = None
    last_operation: LastOperation | None = None
    observed_generation: int | None = None
    provider_status: dict[str, Any] | None = None
    state: dict[str, Any] | None = None


@Column("Status", path=".status.lastOperation.state")
class ExtensionObject(Resource):
    """A kind names its group and version, and narrows `spec` and `status`."""

    spec: ExtensionSpec
    status: ExtensionStatus = ExtensionStatus()
