"""Workers: a shoot's machine-controller-manager, and the machine objects of each pool."""

from controllers.providerlocal.images import load_images
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.worker.machines import MACHINE_KINDS
from controllers.providerlocal.worker.reconciler import WorkerReconciler
from controllers.providerlocal.worker.standin import MachineControllerStandIn
from controllers.providerlocal.worker.state import WorkerStateReconciler
from controllers.providerlocal.worker.workers import Worker
from ctrlpy import Manager

__all__ = ["MACHINE_KINDS", "MachineControllerStandIn", "Worker", "add_to"]


def add_to(manager: Manager, options: ProviderLocalOptions) -> None:
    manager.add(WorkerReconciler(options, load_images()))
    manager.add(WorkerStateReconciler(), switch="worker")
