"""Which of the claimed objects an Etcd keeps, and the names and size that its members live by.

Members store their peers' addresses with their data, and find that data by name. So the
StatefulSet and the ConfigMap each record the layout, and either can be made again from the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from controllers.etcd.models import Etcd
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
    size: int
    """The number of members, also while they are stopped. 0 until there have been any."""
    peer_port: int
    claim: str
    """The name of the claim template that holds the data."""

    @property
    def record(self) -> dict[str, str]:
        """The annotations that `plan` reads back."""
        if not self.size:
            return {}
        return {
            SIZE: str(self.size),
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

    # The pods of an adopted StatefulSet have formed a cluster of their own size.
    size = size_of(recorder) or (current and current.spec.replicas) or etcd.spec.replicas
    if etcd.spec.replicas not in (0, size):
        raise TerminalError(
            f"spec.replicas is {etcd.spec.replicas}, but the cluster has {size} member(s) and "
            f"cannot be resized; set it to {size} or 0, or create another Etcd"
        )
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
        size=size,
        peer_port=port,
        claim=templates[0] if templates and claim not in templates else claim,
    )
