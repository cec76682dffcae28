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

SANDBOX_TEMPLATES = Path(__file__).parent / "templates"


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
        path = self.options.manifests or (SANDBOX_TEMPLATES if manager.in_sandbox else None)
        manager.add(AntreaInstallReconciler(path, rollout_timeout=self.options.rollout_timeout))
