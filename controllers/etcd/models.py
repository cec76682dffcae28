"""The Etcd kind."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from ctrlpy import Column, LabelSelector, Model, Quantity, Resource, Scalable
from ctrlpy.api.core_v1 import ResourceRequirements, SecretReference

GROUP = "druid.gardener.cloud"
FINALIZER = f"{GROUP}/etcd-druid"


class Tls(Model):
    server_tls_secret_ref: Annotated[SecretReference, Field(alias="serverTLSSecretRef")]
    """The members' tls.crt and tls.key."""
    client_tls_secret_ref: Annotated[SecretReference, Field(alias="clientTLSSecretRef")]
    """A client's tls.crt and tls.key, mounted for use with etcdctl."""
    tls_ca_secret_ref: Annotated[SecretReference, Field(alias="tlsCASecretRef")]
    """The ca.crt that clients' certificates must be signed by."""

    @property
    def references(self) -> dict[str, SecretReference]:
        """By the folder that each is mounted in."""
        return {
            "ca": self.tls_ca_secret_ref,
            "server": self.server_tls_secret_ref,
            "client": self.client_tls_secret_ref,
        }


class Server(Model):
    image: str | None = None
    """An image with etcd on its PATH."""
    client_port: int | None = None
    """Default: 2379."""
    server_port: int | None = None
    """The port between members. Default: 2380."""
    quota: Quantity | None = None
    """The largest size of the database. Default: 8Gi."""
    metrics: Literal["basic", "extensive"] | None = None
    resources: ResourceRequirements | None = None
    tls: Tls | None = None
    """Serve clients over TLS and demand their certificates. The Secrets are in this namespace."""
    defragmentation_schedule: str | None = None
    """Ignored: nothing is defragmented."""
    auth_secret_ref: SecretReference | None = None
    """Ignored: no user or password is set up."""


class Compaction(Model):
    auto_compaction_mode: Literal["periodic", "revision"] | None = None
    auto_compaction_retention: str | None = None
    """Default: 30m."""


class EtcdSpec(Model):
    selector: LabelSelector
    """Picks the Services, ConfigMaps and StatefulSets to adopt. Surplus ones are deleted."""
    labels: dict[str, str]
    """For all children and pods. The selector must match them."""
    annotations: dict[str, str] = {}
    """For the StatefulSet and its pods."""
    replicas: Annotated[int, Column("Members")]
    """The first size above 0 is for good: later it can only be set to 0 and back."""
    etcd: Server
    backup: dict[str, Any]
    """Ignored: no backup is taken. Write {}."""
    shared_config: Compaction = Compaction()
    priority_class_name: str | None = None
    storage_capacity: Quantity | None = None
    """Of each member's volume. Default: 16Gi."""
    storage_class: str | None = None
    volume_claim_template: str | None = None
    """The prefix of the volume claims' names. Default: the Etcd's name."""


class EtcdCondition(Model):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    last_update_time: datetime


class WorkloadReference(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""


class EtcdStatus(Model):
    observed_generation: int | None = None
    """The generation last acted on, with or without success."""
    etcd: WorkloadReference | None = None
    service_name: str | None = None
    """The Service for clients."""
    replicas: int | None = None
    current_replicas: int | None = None
    ready_replicas: int | None = None
    updated_replicas: int | None = None
    ready: Annotated[bool | None, Column("Ready")] = None
    """Every member is ready and up to date."""
    last_error: str | None = None
    conditions: list[EtcdCondition] = []


@Scalable()
class Etcd(Resource, group=GROUP, version="v1alpha1"):
    """An etcd cluster of fixed size, without backups."""

    spec: EtcdSpec
    status: EtcdStatus = EtcdStatus()

    @property
    def pod_selector(self) -> dict[str, str]:
        return {"name": "etcd", "instance": self.name}

    @property
    def child_labels(self) -> dict[str, str]:
        return self.spec.labels | self.pod_selector

    @property
    def ports(self) -> dict[str, int]:
        server = self.spec.etcd
        return {"client": server.client_port or 2379, "server": server.server_port or 2380}

    @property
    def secrets(self) -> dict[str, str]:
        """The names of the TLS Secrets, by the folder that each is mounted in."""
        references = self.spec.etcd.tls.references if self.spec.etcd.tls else {}
        return {folder: reference.name or "" for folder, reference in references.items()}
