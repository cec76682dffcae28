"""The description of an operator. The runtime, the generators and the test kit work from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.controller.declaration import Declaration
from ctrlpy.controller.permissions import Permission
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.switches import Switches
from ctrlpy.model import Request
from ctrlpy.rest import Config

if TYPE_CHECKING:
    from ctrlpy.fleet.fleet import Fleet
    from ctrlpy.webhook.runtime import WebhookRuntime


@dataclass
class PodNeeds:
    """What was declared with `Manager.pod_needs`."""

    host_network: bool = False
    tolerations: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class OperatorSpec:
    """What an operator consists of, and how it is set up. `describe(manager)` makes one."""

    config: Config
    namespaces: Namespaces
    parts: list[Any] = field(default_factory=list)
    """Every plugin, reconciler and webhook that was added, also the disabled ones."""
    from_plugins: list[Any] = field(default_factory=list)
    """Those of `parts` that a plugin added."""
    declarations: list[Declaration] = field(default_factory=list)
    """One for each enabled reconciler."""
    webhooks: "WebhookRuntime | None" = None
    fleet: "Fleet | None" = None
    switches: Switches
    needs: list[Permission] = field(default_factory=list)
    """The rights that were declared with `Manager.needs`."""
    pod: PodNeeds = field(default_factory=PodNeeds)
    lease: Request | None = None
    """The leader's Lease, or None without leader election."""
    lease_timers: LeaseTimers
    shards: int | None
    bind_addresses: Mapping[str, str | None]
    """For "health", "metrics" and "debug"."""
    metrics_secure: bool = False
    """Whether the metrics, if they have an address, need TLS and an authorised caller."""
    metrics_cert_dir: Path | None = None
    """The folder with their tls.crt and tls.key, or None for a self-signed certificate."""
    shutdown_timeout: float

    def in_members(self) -> "OperatorSpec":
        """What of it works in each member of its fleet."""
        return replace(
            self,
            declarations=self.fleet.member_declarations() if self.fleet else [],
            fleet=None,
            webhooks=None,
            needs=[],
            lease=None,
            metrics_secure=False,
        )

    def check(self) -> None:
        """Raise `SetupError` if the options do not fit the parts."""
        self.switches.check()
        if self.webhooks:
            _ = self.webhooks.settings
