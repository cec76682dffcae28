"""One Cluster with its control plane, as a test sets it up and looks at it."""

from datetime import UTC, datetime, timedelta

from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.nestedcontrolplane.certificates import ADMIN
from controllers.nestedcontrolplane.clusters import Cluster
from controllers.nestedcontrolplane.kinds import (
    NestedAPIServer,
    NestedCluster,
    NestedControllerManager,
    NestedControlPlane,
    NestedEtcd,
)
from ctrlpy import ObjectMeta, conditions, pki
from ctrlpy.api.core_v1 import Secret
from ctrlpy.testing import Operator, eventually

FINALIZER = "nested.controlplane.cluster.x-k8s.io"
PAUSED = "cluster.x-k8s.io/paused"
ENDPOINT = {"host": "acme-apiserver", "port": 6443}
COMPONENTS = {NestedEtcd: "store", NestedAPIServer: "api", NestedControllerManager: "controllers"}
AUTHORITIES = {"ca", "etcd", "proxy", "sa"}
ISSUERS = {
    "kubeconfig": "ca",
    "etcd-client": "etcd",
    "etcd-health-client": "etcd",
    "apiserver-client": "ca",
    "kubelet-client": "ca",
    "proxy-client": "proxy",
}
SECRETS = AUTHORITIES | ISSUERS.keys()


async def install_crds(sandbox):
    async with Operator(sandbox, NestedControlPlanePlugin(), namespaces=["default"]):
        pass


def leaf_in(secret):
    if "value" in secret.data:
        return pki.Kubeconfig.from_yaml(secret.data["value"]).client
    return pki.Leaf.from_pem(secret.data["tls.crt"], secret.data["tls.key"])


def authority_in(secret):
    return pki.Authority.from_pem(secret.data["tls.crt"], secret.data["tls.key"])


def time_left(secret):
    return leaf_in(secret).certificate.not_after - datetime.now(UTC)


def verify_leaves(secrets):
    """Each leaf must match its key, and be signed by the authority that is stored beside it."""
    for suffix in secrets.keys() & ISSUERS.keys():
        issuer = authority_in(secrets[ISSUERS[suffix]]).certificate
        assert leaf_in(secrets[suffix]).certificate.is_issued_by(issuer), suffix


async def aged(authority, left, spec=ADMIN):
    """A leaf with only so much of its life left."""
    now = datetime.now(UTC)
    short = {**vars(spec), "lifetime": left, "renew_before": timedelta(0)}
    return await authority.issue(pki.LeafSpec(**short), now=now)


async def aged_kubeconfig(authority, left):
    return pki.Kubeconfig(
        cluster="acme",
        server="https://acme-apiserver:6443",
        ca_pem=authority.cert_pem,
        user="acme-admin",
        client=await aged(authority, left),
    ).to_yaml()


class Tenant:
    def __init__(self, client, namespace):
        self.client = client
        self.namespace = namespace

    async def create(self, *, endpoint=ENDPOINT, components=COMPONENTS, version=Cluster):
        for kind in components:
            await self.add_component(kind)
        await self.add_plane(await self.add_cluster(endpoint, version))

    async def add_cluster(self, endpoint=ENDPOINT, version=Cluster):
        spec = {"paused": False} | ({"controlPlaneEndpoint": endpoint} if endpoint else {})
        return await self._add(version, "acme", spec)

    async def add_plane(self, cluster):
        fields = ("etcd", "apiserver", "controllerManager")
        spec = {f: {"name": name} for f, name in zip(fields, COMPONENTS.values(), strict=True)}
        return await self._add(NestedControlPlane, "plane", spec, cluster)

    async def add_infrastructure(self, cluster, **spec):
        return await self._add(NestedCluster, "infra", spec, cluster)

    async def name_both(self):
        """Make the Cluster refer to the control plane and to the infrastructure."""
        spec = {
            field: {"apiGroup": gvk.group, "kind": gvk.kind, "name": name}
            for field, gvk, name in (
                ("controlPlaneRef", NestedControlPlane.definition.gvk, "plane"),
                ("infrastructureRef", NestedCluster.definition.gvk, "infra"),
            )
        }
        return await self.patch(Cluster, {"spec": spec})

    async def is_provisioned(self):
        return (await self.get(NestedCluster)).status.ready

    async def add_component(self, kind, *, name=None, owner=None, **spec):
        return await self._add(kind, name or COMPONENTS[kind], spec, owner)

    async def add_secret(self, suffix, data, *, owner=None):
        metadata = ObjectMeta(name=f"acme-{suffix}", namespace=self.namespace)
        return await self.client.create(Secret(metadata=metadata, data=data), owner=owner)

    async def add_authority(self, suffix, **options):
        authority = await pki.Authority.generate("the user's", algorithm="ec", **options)
        data = {"tls.crt": authority.cert_pem, "tls.key": authority.key_pem}
        await self.add_secret(suffix, data)
        return authority

    async def get(self, kind, name=None):
        names = {Cluster: "acme", NestedControlPlane: "plane", NestedCluster: "infra", **COMPONENTS}
        return await self.client.get(kind, name or names[kind], self.namespace)

    async def patch(self, kind, patch, name=None):
        return await self.client.patch(await self.get(kind, name), patch)

    async def plane(self):
        return await self.get(NestedControlPlane)

    async def secret(self, suffix):
        return await self.get(Secret, f"acme-{suffix}")

    async def secrets(self):
        found = await self.client.list(Secret, namespace=self.namespace)
        return {secret.name.removeprefix("acme-"): secret for secret in found}

    async def reaches(self, condition, status, reason=""):
        """Wait for this state of a condition, and return the condition."""

        async def reached():
            found = conditions.get(await self.plane(), condition)
            assert found and (found.status, found.reason) == (status, reason), found
            return found

        return await eventually(reached, timeout=60)

    async def _add(self, kind, name, spec, owner=None):
        body = {"metadata": {"name": name, "namespace": self.namespace}, "spec": spec}
        return await self.client.create(kind.from_dict(body), owner=owner)
