"""The plugin and its options."""

from controllers.etcd.models import Etcd
from controllers.etcd.reconciler import EtcdReconciler
from ctrlpy import Manager, Options, Plugin


class EtcdOptions(Options):
    ignore_operation_annotation: bool = True
    """Repair drift at once. If false, only after a spec change, a failure, or the annotation
    gardener.cloud/operation=reconcile."""


class EtcdPlugin(Plugin[EtcdOptions]):
    name = "etcd"
    defines = (Etcd,)

    def setup(self, manager: Manager) -> None:
        manager.add(EtcdReconciler(only_on_request=not self.options.ignore_operation_annotation))
