"""The seven webhooks as the API server calls them, and the start-up tasks."""

import base64
import gzip
import subprocess
import tomllib

import pytest

from controllers.providerlocal import ProviderLocalPlugin, startup, webhooks
from controllers.providerlocal.controlplane import ControlPlane
from controllers.providerlocal.inline import decode_inline
from controllers.providerlocal.kinds import OperatingSystemConfig
from controllers.providerlocal.names import COREDNS_NAMESPACE, EXTENSION
from controllers.providerlocal.worker.machines import MachineSet
from ctrlpy import ApiError, ObjectMeta, Unstructured, manifests
from ctrlpy.api.admissionregistration_v1 import MutatingWebhookConfiguration
from ctrlpy.api.apps_v1 import Deployment, StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Node, Pod, Secret, Service
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.garden import create_shoot, gone, reaches
from tests.controllers.providerlocal.shoots import (
    POD,
    Parts,
    add_controlplane,
    deployment,
    extension,
    shipped,
)

PROBER = "dependency-watchdog-prober"
KUBELET = "/var/lib/kubelet/config/kubelet"
LARGE = {"cpu": "100", "memory": "100Gi"}
CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")


def add_webhooks(manager, _options):
    webhooks.add_to(manager)


def make(kind, name, namespace="", labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return kind.from_dict({"metadata": metadata, **fields})


def coredns():
    return make(Service, "coredns", COREDNS_NAMESPACE, spec={"ports": [{"port": 53}]})


async def denial(request):
    with pytest.raises(ApiError) as caught:
        await request
    assert caught.value.code == 422
    return str(caught.value)


@pytest.fixture
async def lonely(client):
    """A shoot namespace without a Cluster."""
    return await create_shoot(client, cluster=False)


@pytest.fixture
async def admit(operate, client, shoot, lonely):
    """Passes an object through admission, and stores nothing."""
    await operate(Parts(add_webhooks), namespaces=[shoot, lonely], least_privilege=True)
    return lambda obj: client.create(obj, dry_run=True)


async def test_exposure_pins_only_an_api_server_with_node_ports(shoot, admit):
    async def node_ports(name="kube-apiserver", labels=None, type="LoadBalancer"):
        ports = [{"name": "kube-apiserver", "port": 443}, {"name": "other", "port": 1}]
        if type == "LoadBalancer":
            ports = [port | {"nodePort": 32001 + index} for index, port in enumerate(ports)]
        service = make(Service, name, shoot, labels, spec={"type": type, "ports": ports})
        return [port.node_port for port in (await admit(service)).spec.ports]

    assert await node_ports() == [30443, 32002]
    assert await node_ports("another") == [32001, 32002]
    managed = {"core.gardener.cloud/apiserver-exposure": "gardener-managed"}
    assert await node_ports(labels=managed) == [32001, 32002]
    assert await node_ports(type="ClusterIP") == [None, None]


async def test_networkpolicy_opens_the_seeds_node_network(shoot, lonely, admit):
    async def exceptions(name, namespace):
        block = {"cidr": "172.16.0.0/12", "except": ["172.17.0.0/16", "172.18.0.0/16"]}
        spec = {"egress": [{"to": [{"podSelector": {}}, {"ipBlock": block}]}]}
        policy = await admit(make(NetworkPolicy, name, namespace, spec=spec))
        return policy.spec.egress[0].to[1].ip_block.except_

    assert await exceptions("allow-to-private-networks", shoot) == ["172.17.0.0/16"]
    assert len(await exceptions("another", lonely)) == 2
    assert f"Cluster {lonely}" in await denial(exceptions("allow-to-private-networks", lonely))


async def test_dnsconfig_names_the_providers_coredns(client, shoot, admit):
    machine = make(Pod, "machine", shoot, {"app": "machine"}, spec=POD)
    assert "coredns" in await denial(admit(machine))
    await client.apply(Namespace(metadata=ObjectMeta(name=COREDNS_NAMESPACE)))
    service = await client.create(coredns())
    try:
        prometheus = await admit(deployment("prometheus", shoot, StatefulSet, app="prometheus"))
        for pod in (await admit(machine), prometheus.spec.template):
            assert pod.metadata.labels["networking.gardener.cloud/to-istio-ingressgateway"]
            assert pod.spec.dns_policy == "None"
            assert pod.spec.dns_config.to_dict() == {
                "nameservers": [service.spec.cluster_ip],
                "searches": [f"{shoot}.svc.cluster.local", "svc.cluster.local", "cluster.local"],
                "options": [{"name": "ndots", "value": "5"}],
            }
        for app in (PROBER, "other"):
            pod = await admit(make(Pod, "pod", shoot, {"app": app}, spec=POD))
            assert pod.spec.dns_policy == "ClusterFirst"
    finally:
        await client.delete(service)


def node_config(namespace, data, encoding="", purpose="reconcile"):
    files = [{"path": KUBELET, "content": {"inline": {"encoding": encoding, "data": data}}}]
    spec = {"type": "local", "purpose": purpose, "files": files}
    return make(OperatingSystemConfig, "pool", namespace, spec=spec)


async def test_controlplane_adapts_api_servers_and_refuses_broken_configs(shoot, lonely, admit):
    label = "networking.resources.gardener.cloud/to-machines-tcp-10250"
    for name, value in (("kube-apiserver", "allowed"), ("another", None)):
        admitted = await admit(deployment(name, shoot))
        assert admitted.spec.template.metadata.labels.get(label) == value
    provision = node_config(lonely, "{}", purpose="provision")
    assert (await admit(provision)).spec == provision.spec
    assert f"Cluster {lonely}" in await denial(admit(node_config(lonely, "{}")))
    for data, encoding in (("[", ""), ("[]", "rot13"), ("[1]", ""), ("!", "b64"), ("", "x")):
        assert KUBELET in await denial(admit(node_config(shoot, data, encoding)))


async def test_a_config_admitted_twice_gains_one_file_and_unit_which_are_rendered(
    client, shoot, operate, tmp_path
):
    plugin = ProviderLocalPlugin()
    await operate(plugin, namespaces=[shoot], least_privilege=True)
    packed = base64.b64encode(gzip.compress(b"maxPods: 7\nfailSwapOn: true\n")).decode()
    first = await client.create(node_config(shoot, packed, "gzip+b64"))
    second = await client.patch(first, {"metadata": {"labels": {"again": "yes"}}})
    assert (second.spec, second.metadata.generation) == (first.spec, 1)
    [kubelet, script], [unit] = second.spec.files, second.spec.units
    settings = gzip.decompress(base64.b64decode(kubelet.content.inline.data)).decode()
    assert manifests.parse_yaml(settings, source="test") == {
        "maxPods": 7,
        "failSwapOn": False,
        "cgroupDriver": "systemd",
    }
    assert (script.permissions, unit.enable, unit.command) == (0o744, True, "start")
    assert f"ExecStart={script.path}" in unit.content

    await reaches(client, first, "Create")
    rendered = (await client.get(Secret, "osc-result-pool", shoot)).data["cloud_config"].decode()
    assert script.path in rendered and f"/etc/systemd/system/{unit.name}" in rendered

    toml = tmp_path / "config.toml"
    text = decode_inline(script.content.inline).decode()
    assert text.count("/etc/") == 1
    run_script_twice(text.replace("/etc/containerd/config.toml", str(toml)))
    mirrors = tomllib.loads(toml.read_text())["plugins"]["io.containerd.grpc.v1.cri"]["registry"]
    assert len(mirrors["mirrors"]) == 6
    assert mirrors["mirrors"]["gcr.io"]["endpoint"] == ["http://garden.local.gardener.cloud:5003"]


def run_script_twice(text):
    for _ in range(2):
        subprocess.run(["bash"], input=text, text=True, check=True)


async def test_the_shipped_configuration_makes_a_shoot_call_its_two_webhooks(
    client, shoot, operate
):
    parts = Parts(add_controlplane)
    await operate(parts, namespaces=[shoot], least_privilege=True, disable_webhooks=["node"])
    await reaches(client, await client.create(extension(ControlPlane, shoot)), "Create")
    key = f"mutatingwebhookconfiguration____{EXTENSION}-shoot.yaml"
    [data] = await shipped(client, "extension-controlplane-shoot-webhooks", shoot, key)
    policies = {hook["name"].split(".")[0]: hook["failurePolicy"] for hook in data["webhooks"]}
    assert policies == {"node-shoot": "Ignore", "shoot": "Fail"}

    async def admit_proxy_config(name="kube-proxy-config-1", **fields):
        return (await client.create(make(ConfigMap, name, shoot, **fields), dry_run=True)).data

    # The sandbox plays the shoot too, and the shoot namespace its kube-system.
    purpose = {"metadata": {"labels": {"gardener.cloud/purpose": "kube-system"}}}
    await client.patch(await client.get(Namespace, shoot), purpose)
    node = await client.create(make(Node, "of-the-shoot"))
    configuration = await client.create(MutatingWebhookConfiguration.from_dict(data))
    try:
        given = {"config.yaml": "mode: iptables\nconntrack: {min: 1, maxPerCore: 5}"}

        async def rewritten():
            text = (await admit_proxy_config(data=given))["config.yaml"]
            conntrack = {"min": 1, "maxPerCore": 0}
            assert manifests.parse_yaml(text, source="test") == {
                "mode": "iptables",
                "conntrack": conntrack,
            }

        await eventually(rewritten)
        assert await admit_proxy_config("another", data=given) == given
        assert await admit_proxy_config() == {}
        assert "mappings" in await denial(admit_proxy_config(data={"config.yaml": "conntrack: 1"}))
        status = (await client.patch(node, {}, subresource="status")).status
        assert status.capacity == status.allocatable == LARGE
    finally:
        await client.delete(configuration)


async def test_the_start_up_migration_keeps_to_the_namespace_selector(client, shoot, operate):
    unselected = await create_shoot(client, cluster=False)
    scope = {"namespace_selector": {"kubernetes.io/metadata.name": shoot}}
    operator = await operate(Parts(add_webhooks, startup.add_to), **scope)
    await eventually(lambda: client.find(Service, "machines", shoot))
    await operator.settle()
    assert not await client.list(Service, namespace=unselected)


async def test_what_is_older_than_the_operator_is_brought_up_to_date(
    client, shoot, lonely, operate
):
    await client.apply(Namespace(metadata=ObjectMeta(name=COREDNS_NAMESPACE)))
    service = await client.create(coredns())
    node = await client.create(make(Node, "old", status={"capacity": {"cpu": "2", "pods": "9"}}))
    prober = await client.create(deployment(PROBER, shoot, app=PROBER))
    labels = {"app": "machine", "machine-provider": "local"}
    pod = await client.create(make(Pod, "machine", shoot, labels, spec=POD))
    kept = await client.create(make(Service, "machines", lonely, spec={"ports": [{"port": 1}]}))
    unwatched = await create_shoot(client, cluster=False)
    terminating = await create_shoot(client, cluster=False)
    await client.delete(await client.get(Namespace, terminating))
    missing = await client.get(CRD, "machinesets.machine.sapcloud.io")
    foreign = await client.get(CRD, "machines.machine.sapcloud.io")
    await client.delete(missing)
    await gone(client, missing)
    parts = Parts(add_webhooks, startup.add_to)
    operator = await operate(parts, namespaces=[shoot, lonely, terminating], least_privilege=True)

    async def up_to_date():
        assert (await client.get(Node, node.name)).status.capacity == LARGE | {"pods": "9"}
        dns = (await client.get(Deployment, prober.name, shoot)).spec.template.spec.dns_config
        assert dns and dns.nameservers == [service.spec.cluster_ip]
        assert (await client.get(Pod, pod.name, shoot)).metadata.labels == labels | {
            "networking.gardener.cloud/to-runtime-apiserver": "allowed",
            "networking.resources.gardener.cloud/to-kube-apiserver-tcp-443": "allowed",
        }
        spec = (await client.get(Service, "machines", shoot)).spec
        assert (spec.cluster_ip, spec.selector, spec.ports[0].port) == ("None", labels, 10250)
        for crd in (missing, foreign):
            found = await client.get(CRD, crd.name)
            assert found.metadata.labels.get("gardener.cloud/deletion-protected") == "true"
        assert await client.served(MachineSet)

    try:
        await eventually(up_to_date)
    finally:
        await client.delete(service)
    await operator.settle()
    assert await client.get(Service, "machines", lonely) == kept
    assert not await client.list(Service, namespace=unwatched)
    assert (await client.get(CRD, foreign.name))["spec"] == foreign["spec"]
    unmodelled = {"template": {"spec": {"nodeTemplate": {"spec": {"podCIDR": "10.0.0.0/24"}}}}}
    stored = await client.create(make(MachineSet, "set", shoot, spec=unmodelled))
    assert stored.spec.to_dict() == unmodelled
