"""The Etcd kind."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from ctrlpy import Column, LabelSelector, Model, Quantity, Resource, Scalable
from ctrlpy.api.core_v1 import (
    Affinity,
    ResourceRequirements,
    SecretReference,
    TopologySpreadConstraint,
)

GROUP = "druid.gardener.cloud"
FINALIZER = f"{GROUP}/etcd-druid"


class Tls(Model):
    server_tls_secret_ref: Annotated[SecretReference, Field(alias="serverTLSSecretRef")]
    """The members' tls.crt and tls.key."""
    client_tls_secret_ref: Annotated[SecretReference, Field(alias="clientTLSSecretRef")]
    """A client's tls.crt and tls.key, mounted for use with etcdctl."""
    tls_ca_secret_ref: Annotated[SecretReference, Field(alias="tlsCASecretRef")]
    """The ca.crt that clients' certificates must be signed by."""


class CaReference(SecretReference):
    data_key: str | None = None
    """The key that holds the certificates. Default: ca.crt."""


class UrlTls(Model):
    server_tls_secret_ref: Annotated[SecretReference, Field(alias="serverTLSSecretRef")]
    """The members' tls.crt and tls.key, for use as a server and as a client."""
    client_tls_secret_ref: Annotated[SecretReference | None, Field(alias="clientTLSSecretRef")] = (
        None
    )
    """The tls.crt and tls.key with which the operator calls the members. Unused between them."""
    tls_ca_secret_ref: Annotated[CaReference, Field(alias="tlsCASecretRef")]
    """The authority that has signed the certificates of both sides."""


class PeerUrlTls(UrlTls):
    skip_client_san_verification: Annotated[
        bool | None, Field(alias="skipClientSANVerification")
    ] = None
    """Accept a member's certificate from any address. It needs etcd 3.6."""


class ClientService(Model):
    annotations: dict[str, str] = {}
    labels: dict[str, str] = {}
    traffic_distribution: str | None = None


class SchedulingConstraints(Model):
    affinity: Affinity | None = None
    """Without a podAntiAffinity, members prefer different nodes."""
    topology_spread_constraints: list[TopologySpreadConstraint] = []


class Server(Model):
    image: str | None = None
    """An image with etcd on its PATH. Default: the one that runs, or else etcd 3.6."""
    client_port: int | None = None
    """Default: 2379."""
    server_port: int | None = None
    """The port between members. Default: 2380."""
    quota: Quantity | None = None
    """The largest size of the database. Default: 8Gi."""
    metrics: Literal["basic", "extensive"] | None = None
    resources: ResourceRequirements | None = None
    snapshot_count: int | None = None
    """How many writes lie between two snapshots of the log. Default: 75000."""
    backend_bbolt_freelist_type: Literal["array", "map"] | None = None
    client_service: ClientService | None = None
    """Passed to the Service for clients."""
    client_url_tls: UrlTls | None = None
    """Serve clients over TLS and demand their certificates. The Secrets are in this namespace."""
    peer_url_tls: PeerUrlTls | None = None
    """The same between members. With several members it cannot be removed again."""
    tls: Tls | None = None
    """The former name of clientUrlTls."""
    defragmentation_schedule: str | None = None
    """Ignored: nothing is defragmented."""
    etcd_defrag_timeout: str | None = None
    """Ignored."""
    heartbeat_duration: str | None = None
    """Ignored."""
    wrapper_port: int | None = None
    """Ignored."""
    additional_advertise_peer_urls: Annotated[
        list[dict[str, Any]], Field(alias="additionalAdvertisePeerURLs")
    ] = []
    """Ignored."""
    enable_grpc_gateway: Annotated[bool | None, Field(alias="enableGRPCGateway")] = None
    """False is refused, because the operator calls the members through the gateway."""
    auth_secret_ref: SecretReference | None = None
    """Refused: no user or password can be set up."""

    @property
    def client_tls(self) -> UrlTls | None:
        return self.client_url_tls or (UrlTls.from_dict(self.tls.to_dict()) if self.tls else None)

    @property
    def references(self) -> dict[str, SecretReference]:
        """The TLS Secrets, by the folder that each is mounted in."""
        found: dict[str, SecretReference] = {}
        if tls := self.client_tls:
            found |= {"ca": tls.tls_ca_secret_ref, "server": tls.server_tls_secret_ref}
            if tls.client_tls_secret_ref:
                found["client"] = tls.client_tls_secret_ref
        if tls := self.peer_url_tls:
            found |= {"peer-ca": tls.tls_ca_secret_ref, "peer-server": tls.server_tls_secret_ref}
        return found


class Compaction(Model):
    auto_compaction_mode: Literal["periodic", "revision"] | None = None
    auto_compaction_retention: str | None = None
    """Default: 30m."""


class EtcdSpec(Model):
    selector: LabelSelector | None = None
    """Picks the Services, ConfigMaps and StatefulSets to adopt. Surplus ones are deleted.
    Default: name=etcd and instance=<name>."""
    labels: dict[str, str]
    """For all children and pods. The selector must match them."""
    annotations: dict[str, str] = {}
    """For the StatefulSet and its pods."""
    replicas: Annotated[int, Column("Members")]
    """Members are added and removed one at a time. 0 stops them all and keeps their data."""
    etcd: Server
    backup: dict[str, Any]
    """Ignored: no backup is taken. Write {}."""
    shared_config: Compaction = Compaction()
    priority_class_name: str | None = None
    scheduling_constraints: SchedulingConstraints | None = None
    run_as_root: bool | None = None
    """If false, the members run as user 65532. Default: as the image's user."""
    member_name_prefix: str | None = None
    """Ignored: members are named after their Pods."""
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
    """An etcd cluster, without backups."""

    spec: EtcdSpec
    status: EtcdStatus = EtcdStatus()

    @property
    def pod_selector(self) -> dict[str, str]:
        return {"name": "etcd", "instance": self.name}

    @property
    def selector(self) -> LabelSelector:
        given = self.spec.selector
        return LabelSelector(match_labels=self.pod_selector) if given is None else given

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
        references = self.spec.etcd.references
        return {folder: reference.name or "" for folder, reference in references.items()}
