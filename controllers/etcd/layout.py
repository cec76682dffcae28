"""Which of the claimed objects an Etcd keeps, and the names and size that its members live by.

Members store their peers' addresses with their data, and find that data by name. So the
StatefulSet and the ConfigMap each record the layout, and either can be made again from the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from controllers.etcd.models import Etcd
from controllers.etcdmembers.gateway import etcd_container
from controllers.etcdmembers.record import Record, Site
from ctrlpy import Resource, TerminalError
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Service

T = TypeVar("T", bound=Resource)

SIZE = "druid.gardener.cloud/cluster-size"
_STATEFUL_SET = "etcd.ctrlpy/statefulset"
_PEER_SERVICE = "etcd.ctrlpy/peer-service"
_PEER_PORT = "etcd.ctrlpy/peer-port"
_CLAIM = "etcd.ctrlpy/volume-claim-template"
_LONGEST_NAME = 52
"""A pod's revision label holds the StatefulSet's name and 11 more characters."""


@dataclass(frozen=True)
class Slot(Generic[T]):
    """One child: its name, the object if it exists, and the duplicates to delete."""

    name: str
    kept: T | None
    surplus: Sequence[T]


@dataclass(frozen=True, kw_only=True)
class Layout:
    client: Slot[Service]
    peer: Slot[Service]
    config: Slot[ConfigMap]
    workload: Slot[StatefulSet]
    found: Record | None
    """What is known of the members. None until there have been any."""
    namespace: str
    peer_port: int
    claim: str
    """The name of the claim template that holds the data."""

    @property
    def site(self) -> Site:
        return Site(
            namespace=self.namespace,
            workload=self.workload.name,
            service=self.peer.name,
            claim_template=self.claim,
            peer_port=self.peer_port,
        )

    def annotations(self, record: Record) -> dict[str, str]:
        """What `plan` reads back."""
        if not record.size:
            return {}
        return record.annotations | {
            SIZE: str(record.size),
            _STATEFUL_SET: self.workload.name,
            _PEER_SERVICE: self.peer.name,
            _PEER_PORT: str(self.peer_port),
            _CLAIM: self.claim,
        }


def choose(claimed: Sequence[T], *, known: str | None, standard: str) -> Slot[T]:
    """Keep the one in use, else the one with the standard name, else the oldest."""

    def rank(obj: T) -> tuple[object, ...]:
        return obj.name != known, obj.name != standard, obj.metadata.creation_timestamp, obj.name

    if not claimed:
        return Slot(known or standard, None, ())
    kept, *surplus = sorted(claimed, key=rank)
    return Slot(kept.name, kept, surplus)


def choose_workload(etcd: Etcd, claimed: Sequence[StatefulSet]) -> StatefulSet | None:
    known = etcd.status.etcd.name if etcd.status.etcd else None
    return choose(claimed, known=known, standard=etcd.name).kept


def standard_names(etcd: Etcd) -> tuple[str, str, str]:
    """Of the client Service, the peer Service and the ConfigMap."""
    return f"{etcd.name}-client", f"{etcd.name}-peer", f"etcd-bootstrap-{etcd.metadata.uid[:6]}"


def size_of(obj: Resource | None) -> int:
    """The recorded number of members, or 0."""
    text = obj.metadata.annotations.get(SIZE, "") if obj else ""
    return int(text) if text.isdecimal() else 0


def plan(
    etcd: Etcd,
    services: Sequence[Service],
    config_maps: Sequence[ConfigMap],
    workloads: Sequence[StatefulSet],
) -> Layout:
    """Raises `TerminalError` if the spec asks for something that the members cannot follow."""
    client_name, peer_name, config_name = standard_names(etcd)
    config = choose(config_maps, known=None, standard=config_name)
    current = choose_workload(etcd, workloads)
    recorder = current if size_of(current) else config.kept
    record = recorder.metadata.annotations if recorder else {}
    known = current.name if current else record.get(_STATEFUL_SET)
    workload = choose(workloads, known=known, standard=etcd.name)
    if len(workload.name) > _LONGEST_NAME:
        raise TerminalError(f"the name must be at most {_LONGEST_NAME} characters long")

    found = Record.of(config.kept, current)
    if not (found and found.size):
        found = _unrecorded(etcd, current, size_of(recorder))
    size = found.size if found else 0
    port = etcd.ports["server"]
    if size > 1 and record.get(_PEER_PORT, str(port)) != str(port):
        raise TerminalError(
            f"spec.etcd.serverPort is {port}, but the members would go on calling each other on "
            f"{record[_PEER_PORT]}; set it back, or create another Etcd"
        )
    claim = record.get(_CLAIM) or etcd.spec.volume_claim_template or etcd.name
    templates = [each.name for each in current.spec.volume_claim_templates] if current else []
    headless = [each for each in services if each.spec.cluster_ip == "None"]
    others = [each for each in services if each.spec.cluster_ip != "None"]
    return Layout(
        client=choose(others, known=etcd.status.service_name, standard=client_name),
        peer=choose(headless, known=record.get(_PEER_SERVICE), standard=peer_name),
        config=config,
        workload=workload,
        found=found,
        namespace=etcd.namespace,
        peer_port=port,
        claim=templates[0] if templates and claim not in templates else claim,
    )


def with_peer_tls(etcd: Etcd, record: Record, *, trusted: bool) -> Record:
    """`trusted` says that all Pods have the peers' certificates.

    A member without them cannot call one that listens with TLS. So a running cluster restarts
    twice: first to get them, and then to listen with them.
    """
    if etcd.spec.etcd.peer_url_tls:
        return record.but(peer_tls=record.peer_tls or (trusted and record.phase == "Steady"))
    if record.peer_tls and record.size > 1 and record.phase != "Unconfirmed":
        raise TerminalError(
            "spec.etcd.peerUrlTls cannot be removed while there are several members; set it "
            "again, and reduce spec.replicas to 1 first"
        )
    return record.but(peer_tls=False)


def _unrecorded(etcd: Etcd, current: StatefulSet | None, recorded_size: int) -> Record | None:
    """For members that are adopted, or that the first release started. It had no TLS for peers."""
    size = recorded_size or (current and current.spec.replicas)
    if not size:
        return None
    peer_tls = not recorded_size and etcd.spec.etcd.peer_url_tls is not None
    return Record(size=size, phase="Unconfirmed", peer_tls=peer_tls, image=image_of(current))


def image_of(workload: StatefulSet | None) -> str | None:
    return etcd_container(workload.spec.template.spec).image if workload else None
