"""The Worker kind."""

from datetime import datetime
from typing import Any

from controllers.providerlocal.extensions import GROUP, VERSION, ExtensionObject, ExtensionStatus
from controllers.providerlocal.kinds import RegionalSpec
from ctrlpy import IntOrString, KeepUnknown, Model
from ctrlpy.api.core_v1 import Taint


class MachineImage(Model):
    name: str = ""
    version: str = ""


class Volume(Model):
    size: str
    type: str | None = None


class SecretKey(Model):
    key: str
    name: str = ""


class MachineSettings(Model):
    machine_creation_timeout: str | None = None
    machine_drain_timeout: str | None = None
    machine_health_timeout: str | None = None
    max_evict_retries: int | None = None
    node_conditions: list[str] = []


@KeepUnknown()
class Pool(Model):
    name: str
    machine_type: str
    minimum: int
    maximum: int
    max_surge: IntOrString
    max_unavailable: IntOrString
    annotations: dict[str, str] = {}
    kubernetes_version: str | None = None
    labels: dict[str, str] = {}
    machine_controller_manager: MachineSettings = MachineSettings()
    machine_image: MachineImage = MachineImage()
    provider_config: dict[str, Any] | None = None
    taints: list[Taint] = []
    user_data: bytes | None = None
    """How Gardener v1.71 passes the user data. Today's uses `userDataSecretRef`."""
    user_data_secret_ref: SecretKey | None = None
    volume: Volume | None = None


class WorkerSpec(RegionalSpec):
    pools: list[Pool]
    infrastructure_provider_status: dict[str, Any] | None = None
    ssh_public_key: str | None = None


class DeploymentBounds(Model):
    name: str
    minimum: int
    maximum: int


class WorkerStatus(ExtensionStatus):
    machine_deployments: list[DeploymentBounds] | None = None
    machine_deployments_last_update_time: datetime | None = None


class Worker(ExtensionObject, group=GROUP, version=VERSION):
    """The pools of machines of a shoot."""

    spec: WorkerSpec
    status: WorkerStatus = WorkerStatus()
