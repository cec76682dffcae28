"""Where a cluster's members live, and what the operator has stored about them."""

import re
from dataclasses import dataclass
from typing import Literal

from ctrlpy import Model, Resource

ANNOTATION = "etcd.ctrlpy/members"
_NOT_ADMITTED = "none=this-member-has-no-data-and-waits-for-the-operator"
"""No valid list of members. etcd reads the list only if it has no data, and then exits."""


@dataclass(frozen=True, kw_only=True)
class Site:
    namespace: str
    workload: str
    service: str
    """The headless Service."""
    claim_template: str
    peer_port: int

    def pod(self, ordinal: int) -> str:
        return f"{self.workload}-{ordinal}"

    def ordinal(self, pod: str) -> int | None:
        found = re.fullmatch(rf"{re.escape(self.workload)}-(0|[1-9][0-9]*)", pod)
        return int(found[1]) if found else None

    def claim(self, ordinal: int) -> str:
        return f"{self.claim_template}-{self.pod(ordinal)}"

    def host(self, pod: str) -> str:
        return f"{pod}.{self.service}.{self.namespace}.svc"

    def peer_url(self, pod: str, *, tls: bool) -> str:
        return f"{'https' if tls else 'http'}://{self.host(pod)}:{self.peer_port}"


class Record(Model):
    """Kept on both the ConfigMap and the StatefulSet, so that either can be made again."""

    size: int
    """The number of Pods, also while they are stopped."""
    phase: Literal["Founding", "Unconfirmed", "Changing", "Steady"]
    """While Founding, members without data may form a new cluster. Unconfirmed means that the
    volumes were there before, and no member has answered yet. A Steady cluster had nothing left
    to do when it last answered."""
    peer_tls: bool = False
    """Whether the members are to listen for each other with TLS."""
    image: str | None = None
    """The last image that all members ran."""
    joiner: int | None = None
    """The ordinal of the learner that may start without data."""
    peers: str | None = None
    """The list of members that the joiner must start with."""

    @classmethod
    def of(cls, *holders: Resource | None) -> "Record | None":
        """From the first holder that has one."""
        for holder in holders:
            if holder and (text := holder.metadata.annotations.get(ANNOTATION)):
                return cls.model_validate_json(text)
        return None

    @property
    def annotations(self) -> dict[str, str]:
        return {ANNOTATION: self.model_dump_json(by_alias=True, exclude_defaults=True)}

    def but(self, **changes: object) -> "Record":
        return Record.model_validate(dict(self) | changes)

    def bootstrap(self, site: Site, ordinal: int | None) -> dict[str, str]:
        """etcd's settings for a member that starts without data.

        Once a cluster exists, such a member could found a second one, or vote again under an ID
        whose log is lost. So it is kept from starting until it has been added as a learner.
        """
        if self.phase == "Founding":
            pods = map(site.pod, range(self.size))
            peers = ",".join(f"{pod}={site.peer_url(pod, tls=self.peer_tls)}" for pod in pods)
            return {"initial-cluster": peers, "initial-cluster-state": "new"}
        admitted = self.peers if ordinal == self.joiner else None
        return {"initial-cluster": admitted or _NOT_ADMITTED, "initial-cluster-state": "existing"}
