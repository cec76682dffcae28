"""The plugin and its options."""

from controllers.clusterset.clusters import CAPI_VERSIONS, SveltosCluster
from controllers.clusterset.fleet import Fleet
from controllers.clusterset.reconciler import ClusterSetReconciler, SetReconciler
from controllers.clusterset.sets import ClusterSet, Set
from ctrlpy import Manager, Options, Plugin


class ClusterSetOptions(Options):
    capi_onboard_annotation: str | None = None
    """An annotation key that a Cluster API cluster needs in order to match a selector."""
    strict: bool = False
    """Match a cluster in spec.clusterRefs only while it is ready. Not for use beside Sveltos."""


class ClusterSetPlugin(Plugin[ClusterSetOptions]):
    name = "clusterset"
    defines = (ClusterSet, Set)
    uses = (SveltosCluster, CAPI_VERSIONS)

    def setup(self, manager: Manager) -> None:
        fleet = Fleet(self.options.capi_onboard_annotation, strict=self.options.strict)
        manager.add(ClusterSetReconciler(fleet))
        manager.add(SetReconciler(fleet))
