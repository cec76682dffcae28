"""The seven mutating webhooks: five for the seed, and two that each shoot is given."""

import functools

from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.names import EXTENSION
from controllers.providerlocal.webhooks.controlplane import ControlPlaneWebhook
from controllers.providerlocal.webhooks.delivery import SHOOT_RESOURCE, ShootWebhooks
from controllers.providerlocal.webhooks.network import (
    DnsConfigWebhook,
    ExposureWebhook,
    NetworkPolicyWebhook,
)
from controllers.providerlocal.webhooks.nodes import NodeWebhook
from ctrlpy import Manager
from ctrlpy.api.core_v1 import Namespace, Secret
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.webhook import WebhookOptions

__all__ = ["add_to"]

_DEFAULTS = WebhookOptions(
    name=EXTENSION,
    domain="local.extensions.gardener.cloud",
    labels={"remediation.webhook.shoot.gardener.cloud/exclude": "true"},
    owner="namespace",
    port=443,
    ca_secret="ca-provider-local-webhook",
    server_secret="provider-local-webhook-server",
    secret_labels={"managed-by": "secrets-manager", "manager-identity": f"{EXTENSION}-webhook"},
)


def add_to(manager: Manager) -> ShootWebhooks:
    """Returns what the ControlPlane controller needs to equip a shoot."""
    manager.webhooks.set_defaults(_DEFAULTS)
    manager.add(ExposureWebhook())
    manager.add(ControlPlaneWebhook())
    manager.add(DnsConfigWebhook())
    manager.add(NetworkPolicyWebhook())
    manager.add(NodeWebhook())

    shoots, client = ShootWebhooks(manager.webhooks), manager.client.with_field_manager(EXTENSION)
    for hook in shoots.hooks:
        manager.add(hook)
    manager.webhooks.on_bundle_change(functools.partial(shoots.refresh, client))
    manager.add_runnable(functools.partial(shoots.keep_refreshing, client), max_backoff=1)
    manager.needs(Namespace, "list")
    manager.needs(ManagedResource, "list", namespace="*")
    manager.needs(NetworkPolicy, "apply", namespace="*")
    manager.needs(Secret, "get", "patch", namespace="*", names=[SHOOT_RESOURCE])
    return shoots
