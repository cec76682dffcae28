"""The kinds of Gardener's machine-controller-manager.

The models hold the fields that this plugin uses. Their CRDs keep all others, which belong to
machine-controller-manager.
"""

from typing import Annotated, Any

from pydantic import Field

from ctrlpy import Column, IntOrString, KeepUnknown, LabelSelector, Model, Resource, Scalable
from ctrlpy.api.core_v1 import SecretReference, Taint

_GROUP = "machine.sapcloud.io"
MANAGER_FINALIZER = f"{_GROUP}/machine-controller-manager"
CREDENTIALS_FINALIZERS = frozenset([MANAGER_FINALIZER, f"{_GROUP}/machine-controller"])

_AGE = Column("Age", path=".metadata.creationTimestamp", type="date")


class TemplateMeta(Model):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class NodeSpec(Model):
    taints: list[Taint] | None = None


class NodeTemplate(Model):
    metadata: TemplateMeta | None = None
    spec: NodeSpec | None = None


class ClassReference(Model):
    kind: str = ""
    name: str = ""


class MachineSpec(Model):
    class_: ClassReference = ClassReference()
    provider_id: Annotated[str | None, Field(alias="providerID")] = None
    node_template: NodeTemplate | None = None
    drain_timeout: str | None = None
    health_timeout: str | None = None
    creation_timeout: str | None = None
    max_evict_retries: int | None = None
    node_conditions: str | None = None


class MachineTemplate(Model):
    metadata: TemplateMeta = TemplateMeta()
    spec: MachineSpec = MachineSpec()


class CurrentStatus(Model):
    phase: Annotated[str, Column("Status")] = ""


class MachineStatus(Model):
    current_status: CurrentStatus = CurrentStatus()


@_AGE
@KeepUnknown()
class Machine(Resource, group=_GROUP, version="v1alpha1", short_names=["mc"]):
    """One machine that is to become a Node."""

    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()


class MachineSetSpec(Model):
    replicas: Annotated[int | None, Column("Desired")] = None
    selector: LabelSelector | None = None
    template: MachineTemplate = MachineTemplate()


class MachineSetStatus(Model):
    replicas: Annotated[int, Column("Current")] = 0


@_AGE
@Scalable()
@KeepUnknown()
class MachineSet(Resource, group=_GROUP, version="v1alpha1", short_names=["mcs"]):
    """A number of identical Machines."""

    spec: MachineSetSpec = MachineSetSpec()
    status: MachineSetStatus = MachineSetStatus()


class RollingUpdate(Model):
    max_surge: IntOrString | None = None
    max_unavailable: IntOrString | None = None


class Strategy(Model):
    type: str | None = None
    rolling_update: RollingUpdate | None = None


class MachineDeploymentSpec(MachineSetSpec):
    min_ready_seconds: int | None = None
    strategy: Strategy | None = None


class MachineCondition(Model):
    type: str
    status: str
    reason: str | None = None
    message: str | None = None


class MachineOperation(Model):
    description: str = ""


class FailedMachine(Model):
    name: str = ""
    last_operation: MachineOperation = MachineOperation()


class MachineDeploymentStatus(Model):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: Annotated[int, Column("Up-to-date")] = 0
    ready_replicas: int = 0
    available_replicas: Annotated[int, Column("Available")] = 0
    unavailable_replicas: int = 0
    conditions: list[MachineCondition] = []
    failed_machines: list[FailedMachine] = []


@_AGE
@Scalable()
@KeepUnknown()
class MachineDeployment(Resource, group=_GROUP, version="v1alpha1", short_names=["mcd"]):
    """Rolls Machines from one MachineSet to the next."""

    spec: MachineDeploymentSpec = MachineDeploymentSpec()
    status: MachineDeploymentStatus = MachineDeploymentStatus()

    @property
    def failures(self) -> list[str]:
        return [
            f"machine {machine.name} failed: {machine.last_operation.description}"
            for machine in self.status.failed_machines
        ]


@KeepUnknown()
class MachineClass(Resource, group=_GROUP, version="v1alpha1", short_names=["mcc"]):
    """How a provider makes a Machine."""

    provider: str | None = None
    provider_spec: dict[str, Any]
    secret_ref: SecretReference | None = None
    credentials_secret_ref: SecretReference | None = None


MACHINE_KINDS: tuple[type[Resource], ...] = (Machine, MachineSet, MachineDeployment, MachineClass)


def owned_by(obj: Resource, owner: Resource) -> bool:
    """By name, as machine objects that were restored from a backup have other UIDs."""
    references = obj.metadata.owner_references
    return any((each.kind, each.name) == (owner.kind, owner.name) for each in references)
