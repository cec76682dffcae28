"""One namespace with its Etcds, as the plugin's tests set it up and look at it."""

from controllers.etcd import EtcdOptions, EtcdPlugin
from controllers.etcd.models import Etcd
from controllers.etcd.status import failure
from ctrlpy import conditions, pki
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Secret, Service
from ctrlpy.testing import eventually
from tests.widgets import named

LABELS = {"app": "store"}
TLS = {
    "tlsCASecretRef": {"name": "ca"},
    "serverTLSSecretRef": {"name": "server"},
    "clientTLSSecretRef": {"name": "client"},
}


def etcd_named(name="main", namespace="ns", **spec):
    required = {"selector": {"matchLabels": LABELS}, "labels": LABELS, "etcd": {}, "backup": {}}
    metadata = {"name": name, "namespace": namespace}
    return Etcd.from_dict({"metadata": metadata, "spec": {"replicas": 1, **required, **spec}})


def states(etcd):
    return {
        each.type: (each.status, each.reason)
        for each in etcd.status.conditions
        if each.type != "Settled"
    }


class World:
    """With `current`, the CRD is etcd-druid's newest, which has renamed and dropped some fields."""

    def __init__(self, client, namespace, operate, *, current=False):
        self.client, self.namespace, self._operate = client, namespace, operate
        self.current = current
        self.tls = {"clientUrlTls" if current else "tls": TLS}

    def unless_dropped(self, value):
        """What to expect of `serviceName`, `updatedReplicas` and `lastError` in a status."""
        return None if self.current else value

    async def operate(self, *, on_request=False, **options):
        plugin = EtcdPlugin(EtcdOptions(ignore_operation_annotation=not on_request))
        return await self._operate(plugin, least_privilege=True, **options)

    async def etcd(self, name="main", **spec):
        return await self.client.create(etcd_named(name, self.namespace, **spec))

    async def get(self, kind, name="main"):
        return await self.client.get(kind, name, self.namespace)

    async def names(self, kind):
        found = await self.client.list(kind, namespace=self.namespace)
        return [obj.name for obj in found if obj.name != "kube-root-ca.crt"]

    async def until(self, check, kind=Etcd, name="main"):
        """The object, once `check` passes for it."""

        async def passes():
            obj = await self.get(kind, name)
            assert check(obj), obj.to_dict().get("status")
            return obj

        return await eventually(passes)

    async def gone(self, kind, name="main"):
        async def absent():
            assert name not in await self.names(kind)

        await eventually(absent)

    async def synced(self, name="main"):
        def done(etcd):
            status = etcd.status
            return status.observed_generation == etcd.metadata.generation and not failure(etcd)

        return await self.until(done, name=name)

    async def failing(self, text, name="main"):
        etcd = await self.until(lambda etcd: text in (failure(etcd) or ""), name=name)
        assert etcd.status.last_error == self.unless_dropped(failure(etcd))
        return etcd

    async def updated(self, count):
        """The Etcd, once this many of its Pods are up to date."""
        await self.until(lambda each: (each.status.updated_replicas or 0) == count, StatefulSet)
        wanted = self.unless_dropped(count)
        return await self.until(
            lambda etcd: etcd.status.replicas and etcd.status.updated_replicas == wanted
        )

    async def waiting(self, text, name="main"):
        def says(etcd):
            settled = conditions.get(etcd, "Settled")
            return settled and text in settled.message

        return await self.until(says, name=name)

    async def edit(self, name="main", **spec):
        return await self.client.patch(await self.get(Etcd, name), {"spec": spec})

    async def service(self, name, *, headless=False, owner=None):
        spec = {"ports": [{"name": "client", "port": 1234}], "selector": {"old": "pods"}}
        return await self._plant(
            Service, name, owner, spec=spec | ({"clusterIP": "None"} if headless else {})
        )

    async def config_map(self, name, *, owner=None):
        return await self._plant(ConfigMap, name, owner, data={"etcd.conf.yaml": "old"})

    async def stateful_set(self, name, *, of="main", owner=None, image="old", **spec):
        """One that the Etcd `of` can keep, though its pods are all wrong."""
        labels = {"name": "etcd", "instance": of}
        probe = {"exec": {"command": ["true"]}}
        containers = [
            {"name": "etcd", "image": image, "args": ["--old"], "readinessProbe": probe},
            {"name": "backup-restore", "image": "old"},
        ]
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        usual = {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "serviceName": f"{of}-peer",
            "podManagementPolicy": "Parallel",
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            "volumeClaimTemplates": [{"metadata": {"name": "old-data"}, "spec": claim}],
        }
        return await self._plant(StatefulSet, name, owner, spec=usual | spec)

    async def tls_secrets(self):
        ca = await pki.Authority.generate("etcd", algorithm="ec")
        contents = {"ca": {"ca.crt": ca.cert_pem, "ca.key": ca.key_pem}}
        for name, usages in (("server", ["server", "client"]), ("client", ["client"])):
            spec = pki.LeafSpec(common_name=name, usages=usages, sans=["127.0.0.1"], algorithm="ec")
            leaf = await ca.issue(spec)
            contents[name] = {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem}
        for name, data in contents.items():
            await self.client.create(named(Secret, name, self.namespace, data=data))

    async def held_secrets(self):
        secrets = await self.client.list(Secret, namespace=self.namespace)
        return [secret.name for secret in secrets if secret.metadata.finalizers]

    async def _plant(self, kind, name, owner, **content):
        metadata = {"name": name, "namespace": self.namespace, "labels": LABELS}
        obj = kind.from_dict({"metadata": metadata, **content})
        return await self.client.create(obj, owner=owner)
