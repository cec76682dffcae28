"""A cluster as the scenarios see it. All names are fixed, so each starts by clearing it."""

import shutil

from controllers.antreainstall import config, rendering
from controllers.antreainstall.models import (
    INSTALL,
    AntreaInstall,
    AntreaInstallSpec,
    ClusterOperator,
)
from controllers.antreainstall.plugin import SANDBOX_TEMPLATES
from controllers.antreainstall.reconciler import INVENTORY
from ctrlpy import Unstructured, conditions, manifests
from ctrlpy.api.apps_v1 import DaemonSet, Deployment
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Pod
from ctrlpy.applyset import ApplySet
from ctrlpy.testing import eventually
from tests.widgets import absent, named

SYSTEM = "kube-system"
AGENT, CONTROLLER = "antrea-agent", "antrea-controller"
NETWORK = Unstructured.of("config.openshift.io/v1", "Network")
NETWORK_OPERATOR = Unstructured.of("operator.openshift.io/v1", "Network")
SPEC = {
    "antreaPlatform": "kubernetes",
    "antreaImage": "antrea:1",
    "antreaAgentConfig": "serviceCIDR: 10.96.0.0/12\n",
    "antreaCNIConfig": '{"name": "antrea"}',
    "antreaControllerConfig": "ipsecCSRSigner: {autoApprove: true}\n",
}
NETWORK_SPEC = {
    "clusterNetwork": [{"cidr": "10.128.0.0/14", "hostPrefix": 23}],
    "serviceNetwork": ["172.30.0.0/16"],
    "networkType": "antrea",
}


def copy_templates(folder):
    return shutil.copytree(SANDBOX_TEMPLATES, folder / "templates")


def ipsec_release(folder, key="changeme", field="stringData"):
    """Writes a plain manifest in the shape of Antrea 1.14's for IPsec, and returns its path."""
    image = "antrea/antrea-ubuntu:v1.14.1"
    filled = config.resolve(AntreaInstallSpec.from_dict(SPEC | {"antreaImage": image}), None)
    agent, *others = rendering.render(SANDBOX_TEMPLATES, filled, rendering.cni_dirs(None))
    agent["spec"]["template"]["spec"]["containers"].append({"name": "antrea-ipsec", "image": image})
    secret = named(
        Unstructured.of("v1", "Secret"), "antrea-ipsec", SYSTEM, labels={"app": "antrea"}
    )
    secret["type"], secret[field] = "Opaque", {"psk": key}
    path = folder / "antrea-ipsec.yml"
    path.write_text(manifests.dump([agent, *others, secret]))
    return path


def pod_spec(workload):
    return workload.to_dict()["spec"]["template"]["spec"]


def images(*workloads):
    specs = [pod_spec(each) for each in workloads]
    return [c["image"] for s in specs for c in s.get("initContainers", []) + s["containers"]]


def host_paths(daemon_set):
    volumes = {each["name"]: each for each in pod_spec(daemon_set)["volumes"]}
    return [volumes[name]["hostPath"]["path"] for name in ("host-cni-conf", "host-cni-bin")]


class Cluster:
    def __init__(self, sandbox, client):
        self.sandbox = sandbox
        self.client = client
        self.set = ApplySet(client, INVENTORY, namespace=SYSTEM)

    async def clear(self):
        client = self.client
        await client.apply(named(Namespace, INSTALL.namespace))
        for member in await self.set.members():
            kind = Unstructured.of(f"{member.group}/{member.version}".lstrip("/"), member.kind)
            if member.kind != "Namespace":
                await client.delete(named(kind, member.name, member.namespace))
                await eventually(lambda k=kind, m=member: absent(client, k, m.name, m.namespace))
        await client.delete(named(ConfigMap, INVENTORY, SYSTEM))
        await client.delete_all(Pod, namespace=SYSTEM, grace_period=0)
        if await client.served(AntreaInstall):
            await client.delete_all(AntreaInstall, namespace=INSTALL.namespace)
        for kind in (NETWORK, NETWORK_OPERATOR, ClusterOperator):
            if await client.served(kind):
                await client.delete_all(kind)

    async def create(self, name=INSTALL.name, **spec):
        metadata = {"name": name, "namespace": INSTALL.namespace}
        await self.client.create(
            AntreaInstall.from_dict({"metadata": metadata, "spec": SPEC | spec})
        )

    async def edit(self, **spec):
        await self.client.patch(await self.install(), {"spec": spec})

    async def install(self):
        return await self.client.get(AntreaInstall, *INSTALL)

    async def create_network(self):
        return await self._create(NETWORK, NETWORK_SPEC)

    async def create_network_operator(self, **spec):
        return await self._create(NETWORK_OPERATOR, spec)

    async def _create(self, kind, spec):
        obj = kind.from_dict({"metadata": {"name": "cluster"}, "spec": spec})
        return await self.client.create(obj)

    async def create_for(self, platform, **spec):
        if platform == "openshift":
            await self.create_network()
            await self.create_network_operator()
        await self.create(antreaPlatform=platform, **spec)

    async def operator(self):
        return await self.client.get(ClusterOperator, "antrea")

    async def states(self, read=None):
        """Each condition as "True", or with its reason as "True/Deploying"."""
        obj = await (read or self.install)()
        return {c.type: "/".join(filter(None, (c.status, c.reason))) for c in obj.status.conditions}

    async def reaches(self, read=None, **wanted):
        async def check():
            states = await self.states(read)
            assert {type_: states.get(type_) for type_ in wanted} == wanted

        await eventually(check)

    async def complaint(self):
        return conditions.get(await self.install(), "Degraded").message

    async def agent(self):
        return await self.client.get(DaemonSet, AGENT, SYSTEM)

    async def controller(self):
        return await self.client.get(Deployment, CONTROLLER, SYSTEM)

    async def config(self, key):
        data = (await self.client.get(ConfigMap, "antrea-config", SYSTEM)).data
        return manifests.parse_yaml(data[key], source=key)

    async def report(self, *, agents=2):
        """Play the workload controllers: this many of two agents run, and the controller does."""
        agent, controller = await self.agent(), await self.controller()
        counts = {"desiredNumberScheduled": 2, "updatedNumberScheduled": 2}
        counts |= {"numberAvailable": agents, "numberUnavailable": 2 - agents}
        replicas = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), 1)
        for workload, status in ((agent, counts), (controller, replicas)):
            status["observedGeneration"] = workload.metadata.generation
            await self.client.patch(workload, {"status": status}, subresource="status")

    async def run_pods(self):
        for name in {AGENT, CONTROLLER, "bystander"} - await self.pods():
            metadata = {"name": name, "namespace": SYSTEM, "labels": {"component": name}}
            spec = {"nodeName": "node", "containers": [{"name": "main", "image": "none"}]}
            await self.client.create(Pod.from_dict({"metadata": metadata, "spec": spec}))

    async def pods(self):
        return {key.name for key in await self.client.keys(Pod, namespace=SYSTEM)}

    async def deleted_pods(self):
        return {AGENT, CONTROLLER, "bystander"} - await self.pods()

    async def requests_of_a_further_pass(self, operator):
        await operator.settle()
        mark = len(self.sandbox.requests())
        poke = {"metadata": {"annotations": {"poke": str(mark)}}}
        await self.client.patch(await self.install(), poke)
        await operator.settle()
        return [
            r
            for r in self.sandbox.requests()[mark:]
            if r.user.startswith("system:serviceaccount:") and r.resource != "events"
        ]
