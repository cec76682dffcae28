"""Workers and ControlPlanes for tests, and a way to run some of the plugin's parts."""

from controllers.providerlocal import ProviderLocalPlugin, controlplane, webhooks
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.worker import Worker
from ctrlpy import Plugin, manifests
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Secret

POOL = {
    "name": "a",
    "machineType": "small",
    "machineImage": {"name": "local", "version": "1.0.0"},
    "minimum": 2,
    "maximum": 4,
    "maxSurge": 1,
    "maxUnavailable": "10%",
    # Gardener v1.71's CRD keeps only the first of these, and today's only the second.
    "userData": "aGVsbG8=",
    "userDataSecretRef": {"name": "user-data", "key": "script"},
}
POD = {"containers": [{"name": "main", "image": "example.com/main"}]}


def deployment(name, namespace, kind=Deployment, *, app="other", **spec):
    labels = {"app": app}
    template = {"metadata": {"labels": labels}, "spec": POD}
    spec = {"selector": {"matchLabels": labels}, "template": template, **spec}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return kind.from_dict({"metadata": metadata, "spec": spec})


def extension(kind, namespace, name="foo", **spec):
    secret = {"name": "cloudprovider", "namespace": namespace}
    spec = {"type": "local", "region": "local", "secretRef": secret, **spec}
    return kind.from_dict({"metadata": {"name": name, "namespace": namespace}, "spec": spec})


def worker_in(namespace, **pool):
    return extension(Worker, namespace, pools=[POOL | pool])


async def shipped(client, name, namespace, key):
    """The objects under one key of a ManagedResource's Secret."""
    secret = await client.get(Secret, name, namespace)
    assert list(secret.data) == [key]
    return [
        manifests.parse_yaml(text, source=key)
        for text in secret.data[key].decode().split("\n---\n")
    ]


def add_controlplane(manager, options):
    controlplane.add_to(manager, options, webhooks.add_to(manager))


class Parts(Plugin[ProviderLocalOptions]):
    name = "parts"
    uses = ProviderLocalPlugin.defines

    def __init__(self, *adders):
        super().__init__()
        self._adders = adders

    def setup(self, manager):
        for add in self._adders:
            add(manager, self.options)
