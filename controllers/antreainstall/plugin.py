"""The plugin and its options."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from controllers.antreainstall.models import (
    AntreaInstall,
    ClusterOperator,
    Network,
    NetworkOperator,
)
from controllers.antreainstall.reconciler import AntreaInstallReconciler
from ctrlpy import Manager, Options, Plugin
from ctrlpy.api.core_v1 import Toleration

SANDBOX_TEMPLATES = Path(__file__).parent / "templates"

_TAINTS_OF_A_NEW_CLUSTER = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
)


class AntreaInstallOptions(Options):
    manifests: Path | None = None
    """Antrea's release manifest, or a folder of templates. Required outside a sandbox."""
    rollout_timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 600
    """Seconds without progress after which a rollout counts as hung."""


class AntreaInstallPlugin(Plugin[AntreaInstallOptions]):
    name = "antreainstall"
    defines = (AntreaInstall,)
    uses = (Network, NetworkOperator, ClusterOperator)

    def setup(self, manager: Manager) -> None:
        # Only NoSchedule, so that the Pod still leaves a node that has failed or is drained.
        tolerations = [
            Toleration(key=key, operator="Exists", effect="NoSchedule")
            for key in _TAINTS_OF_A_NEW_CLUSTER
        ]
        manager.pod_needs(host_network=True, tolerations=tolerations)
        path = self.options.manifests or (SANDBOX_TEMPLATES if manager.in_sandbox else None)
        manager.add(AntreaInstallReconciler(path, rollout_timeout=self.options.rollout_timeout))
