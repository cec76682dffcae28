"""Sveltos objects in wire form, so that the tests do not lean on the plugin's models."""

from controllers.clusterset import ClusterSetPlugin
from ctrlpy import Unstructured
from ctrlpy.testing import eventually

PROD = {"env": "prod"}


class World:
    def __init__(self, client, namespace, operate, version):
        self.client, self.namespace, self.version = client, namespace, version
        self._operate = operate

    def kind(self, name):
        return Unstructured.of(f"lib.projectsveltos.io/{self.version}", name)

    async def start(self, options=None, **manager):
        plugin = ClusterSetPlugin(options)
        return await self._operate(plugin, install_crds=False, least_privilege=True, **manager)

    async def cluster(self, name, *, labels=PROD, ready=True, namespace=None, **metadata):
        metadata |= {"name": name, "namespace": namespace or self.namespace, "labels": labels}
        data = {"metadata": metadata, "spec": {}}
        cluster = await self.client.create(self.kind("SveltosCluster").from_dict(data))
        return await self.report(cluster, ready=ready)

    async def report(self, cluster, **status):
        return await self.client.patch(cluster, {"status": status}, subresource="status")

    async def set(self, kind="ClusterSet", *, selector=None, refs=(), limit=1):
        if selector is None:
            selector = "env=prod" if self.version == "v1alpha1" else {"matchLabels": PROD}
        spec = {"clusterSelector": selector, "clusterRefs": list(refs), "maxReplicas": limit}
        metadata = {"generateName": "set-", "namespace": self.namespace}
        return await self.client.create(
            self.kind(kind).from_dict({"metadata": metadata, "spec": spec})
        )

    def ref(self, name, **fields):
        return {"kind": "SveltosCluster", "name": name, "namespace": self.namespace, **fields}

    async def shows(self, set_, matching, selected):
        """Wait until the status lists exactly these names, given as one letter each."""

        async def listed():
            status = (await self.client.get(type(set_), *set_.key)).get("status", {})
            for field, names in (
                ("matchingClusterRefs", matching),
                ("selectedClusterRefs", selected),
            ):
                assert [ref["name"] for ref in status.get(field, ())] == list(names)
                assert (field in status) == bool(names)
            return [status]

        return (await eventually(listed))[0]
