"""How an operator is to be installed. Plain manifests and the Helm chart are both made from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctrlpy.manager.spec import OperatorSpec

NAME_LABEL = "app.kubernetes.io/name"
LEASE_VARIABLE = "CTRLPY_LEADER_ELECTION_ID"
WEBHOOK_VARIABLE = "CTRLPY_WEBHOOK_NAME"


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One field of the options of the operator or of a plugin."""

    key: str
    """Its flag, without the dashes in front."""
    variable: str
    help: str
    secret: bool
    required: bool
    """True if the Pod must not start without a value."""
    value: str | bool | list[str] | None = None
    """What the command line gave it. The value of a secret is never kept."""


@dataclass(frozen=True, kw_only=True)
class Installation:
    """All that decides on the objects which run an operator."""

    spec: OperatorSpec
    """The operator as it will be in its Pod."""
    name: str
    image: str = ""
    args: Sequence[str] = ()
    from_secret: Sequence[Setting] = ()
    """The options that the Pod reads from `options_secret`."""
    replicas: int | None = None
    create_namespace: bool = False
    metrics_service: bool = False
    service_monitor: bool = False
    user_roles: bool = False
    cert_manager: bool = False

    @property
    def namespace(self) -> str:
        return self.spec.config.namespace

    @property
    def labels(self) -> dict[str, str]:
        """They are on every object, and select the Pods."""
        return {NAME_LABEL: self.name}

    @property
    def options_secret(self) -> str:
        return f"{self.name}-options"

    @property
    def metrics_secret(self) -> str:
        return f"{self.name}-metrics-server"

    @property
    def replica_count(self) -> int:
        # On the host's network, a second replica would find no room in a cluster of one node.
        return self.replicas or (2 if self.spec.lease and not self.spec.pod.host_network else 1)
