"""ControlPlanes: storage and webhooks for the shoot, and the provider's managed secrets."""

from controllers.providerlocal.controlplane.controlplanes import ControlPlane
from controllers.providerlocal.controlplane.reconciler import ControlPlaneReconciler
from controllers.providerlocal.images import load_images
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.webhooks.delivery import ShootWebhooks
from ctrlpy import Manager

__all__ = ["ControlPlane", "add_to"]


def add_to(manager: Manager, options: ProviderLocalOptions, webhooks: ShootWebhooks) -> None:
    manager.add(ControlPlaneReconciler(options, load_images(), webhooks))
