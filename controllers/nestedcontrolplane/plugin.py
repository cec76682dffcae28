"""The plugin."""

from collections.abc import Sequence
from typing import Any

from controllers.nestedcontrolplane.clusters import CLUSTER_VERSIONS
from controllers.nestedcontrolplane.components import (
    APIServerReconciler,
    ControllerManagerReconciler,
    EtcdReconciler,
)
from controllers.nestedcontrolplane.infrastructure import InfrastructureReconciler
from controllers.nestedcontrolplane.kinds import COMPONENT_KINDS, NestedCluster, NestedControlPlane
from controllers.nestedcontrolplane.reconciler import ControlPlaneReconciler
from controllers.nestedcontrolplane.stand_in import ClusterApiStandIn
from ctrlpy import Manager, Plugin, Reconciler


class NestedControlPlanePlugin(Plugin):
    name = "nestedcontrolplane"
    defines = (NestedControlPlane, *COMPONENT_KINDS, NestedCluster)
    uses = (CLUSTER_VERSIONS,)

    def setup(self, manager: Manager) -> None:
        manager.add(ControlPlaneReconciler())
        manager.add(EtcdReconciler())
        manager.add(APIServerReconciler())
        manager.add(ControllerManagerReconciler())
        manager.add(InfrastructureReconciler())

    def stand_ins(self) -> Sequence[Reconciler[Any]]:
        return [ClusterApiStandIn()]
