import asyncio
import json
from pathlib import Path

import pytest

from ctrlpy import Model, Reconciler, Resource, Unstructured, conditions, manifests
from ctrlpy.api.admissionregistration_v1 import ValidatingWebhookConfiguration
from ctrlpy.api.core_v1 import ConfigMap, Pod, Toleration
from ctrlpy.cli.commands.staging import Stage, choose_names
from ctrlpy.codegen.deploy import manifests_for
from ctrlpy.codegen.installation import Installation
from ctrlpy.codegen.kept import KeptNames
from ctrlpy.manager import Manager, Plugin
from ctrlpy.rest import Config, Forbidden
from ctrlpy.testing import eventually
from ctrlpy.webhook import ConversionWebhook, ValidatingWebhook, WebhookOptions
from tests.widgets import GadgetStatus, named

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")


class Spec(Model):
    size: int = 0


class Crate(Resource, group="deploy.example.com", version="v1"):
    spec: Spec = Spec()
    status: GadgetStatus = GadgetStatus()


class CrateReconciler(Reconciler[Crate]):
    def setup(self, builder):
        builder.owns(ConfigMap)

    async def reconcile(self, crate):
        await self.client.apply(named(ConfigMap, crate.name), owner=crate)
        conditions.mark_true(crate, "Ready", reason="Synced")


class NailV1(Resource, group="deploy.example.com", version="v1", kind="Nail"):
    spec: Spec = Spec()


class NailV2(Resource, group="deploy.example.com", version="v2", kind="Nail"):
    spec: Spec = Spec()


class NailConversion(ConversionWebhook[NailV2 | NailV1]):
    async def convert(self, nail, to):
        return to(spec=nail.spec)


class NailCheck(ValidatingWebhook[NailV2]):
    async def validate(self, nail, request):
        pass


def generate(parts, *args, name="crates"):
    stage = Stage(parts, args)
    name, namespace, names = choose_names(stage, name, None, KeptNames())
    spec, image = stage.describe(namespace, names), "registry.example/crates:1"
    return manifests_for(
        Installation(spec=spec, name=name, image=image, args=args, create_namespace=True)
    )


def only(objects, kind):
    [found] = [obj for obj in objects if obj.kind == kind]
    return found


def apply(sandbox, objects):
    sandbox.kubectl(
        "apply", "--server-side", "--force-conflicts", "-f-", input=manifests.dump(objects)
    )


@pytest.fixture
def deployed(sandbox, tmp_path, monkeypatch):
    """Applies manifests, and returns the configuration that their Pod would find."""
    applied = []

    def deploy(objects):
        applied.extend(obj for obj in objects if obj.kind.endswith("Configuration"))
        apply(sandbox, objects)
        account = only(objects, "ServiceAccount")
        token = sandbox.kubectl("create", "token", account.name, "-n", account.namespace)
        (tmp_path / "token").write_text(token.strip())
        (tmp_path / "namespace").write_text(account.namespace)
        (tmp_path / "ca.crt").write_bytes(sandbox.ca_cert.read_bytes())
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
        monkeypatch.setenv("CTRLPY_SERVICE_ACCOUNT_DIR", str(tmp_path))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", sandbox.url.rpartition(":")[2])
        return Config.load()

    yield deploy
    if applied:
        sandbox.kubectl("delete", "--ignore-not-found", "-f-", input=manifests.dump(applied))


async def run_until(check, *parts, **options):
    """Ports are left closed, since a Pod's would be on every interface."""
    manager = Manager(*parts, metrics_bind_address="0", health_probe_bind_address="0", **options)
    task = asyncio.create_task(manager.run())
    try:
        await eventually(lambda: task.done() or check())
    finally:
        manager.stop()
        await task


async def test_the_pod_is_admitted_where_the_restricted_standard_is_enforced(sandbox, client):
    objects = generate([CrateReconciler()], name="restricted")
    apply(sandbox, objects)
    deployment = only(objects, "Deployment")
    assert deployment["spec"]["replicas"] == 2
    spec = deployment["spec"]["template"]["spec"]
    metadata = {"name": "replica", "namespace": deployment.namespace}
    pod = await client.create(Pod.from_dict({"metadata": metadata, "spec": spec}), dry_run=True)
    [container] = pod.spec.containers
    assert {port.name: port.container_port for port in container.ports} == {
        "metrics": 8080,
        "health": 8081,
    }
    assert container.readiness_probe.http_get.path == "/readyz"
    assert "/tmp" in [mount.mount_path for mount in container.volume_mounts]
    lax = Pod.from_dict({"metadata": metadata, "spec": spec | {"securityContext": {}}})
    with pytest.raises(Forbidden, match="PodSecurity"):
        await client.create(lax, dry_run=True)


@pytest.mark.parametrize("way", ["namespace", "selector", "shards"])
async def test_the_operator_works_with_the_rights_of_its_pod(
    way, deployed, sandbox, client, namespace
):
    selector = f"kubernetes.io/metadata.name={namespace}"
    args, options = {
        "namespace": ([f"--namespace={namespace}"], {"namespaces": [namespace]}),
        "selector": ([f"--namespace-selector={selector}"], {"namespace_selector": selector}),
        "shards": (
            ["--shards=2", f"--namespace={namespace}"],
            {"shards": 2, "namespaces": [namespace]},
        ),
    }[way]
    objects = generate([CrateReconciler()], *args, name=way)
    assert ("ClusterRole" in {obj.kind for obj in objects}) == (way == "selector")
    config = deployed(objects)
    await eventually(
        lambda: "crates" in sandbox.kubectl("get", "--raw=/apis/deploy.example.com/v1")
    )
    await client.create(named(Crate, "a", namespace))

    async def ready():
        return conditions.is_true(await client.get(Crate, "a", namespace), "Ready")

    options["leader_election_id"] = f"{way}-leader-election"
    await run_until(ready, CrateReconciler(), config=config, **options)
    ours = [r for r in sandbox.requests() if r.user == f"system:serviceaccount:{way}-system:{way}"]
    assert "leases" in {request.resource for request in ours}
    assert [request for request in ours if request.code == 403] == []


async def test_the_leader_adds_only_the_bundle_and_a_second_apply_keeps_it(
    deployed, sandbox, client
):
    objects = generate([NailCheck(), NailConversion()], "--webhook-service-port=443", name="nails")
    config = deployed(objects)
    service = only(objects, "Service")
    assert "publishNotReadyAddresses" not in service["spec"]

    async def registered():
        configuration = await client.get(ValidatingWebhookConfiguration, "nails")
        crd = await client.get(CRD, "nails.deploy.example.com")
        return [*configuration.to_dict()["webhooks"], crd["spec"]["conversion"]["webhook"]]

    async def bundled():
        return all("caBundle" in each["clientConfig"] for each in await registered())

    before = await registered()
    webhooks = WebhookOptions(name="nails", host="127.0.0.1", port=0, service_port=443)
    options = {"webhooks": webhooks, "leader_election_id": "nails-leader-election"}
    try:
        await run_until(bundled, NailCheck(), NailConversion(), config=config, **options)
        apply(sandbox, objects)
        after = await registered()
    finally:
        sandbox.kubectl("delete", "crd", "nails.deploy.example.com", "--wait=false")
    for each in after:
        del each["clientConfig"]["caBundle"]
        target = each["clientConfig"]["service"]
        assert (target["name"], target["namespace"]) == (service.name, service.namespace)
        assert target["port"] == service["spec"]["ports"][0]["port"]
    assert after == before


def test_certificates_from_a_folder_are_mounted_and_dollars_survive():
    objects = generate([NailCheck()], "--webhook-cert-dir=/certs/$(A)")
    pod = only(objects, "Deployment")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert container["args"] == ["--webhook-cert-dir=/certs/$$(A)"]
    assert {"name": "certificates", "mountPath": "/certs/$(A)"} in container["volumeMounts"]
    assert pod["volumes"][1]["secret"] == {"secretName": "crates-webhook-server"}
    assert "secrets" not in json.dumps([obj.get("rules") for obj in objects])


def test_a_pod_with_webhooks_outlives_its_endpoint_and_still_gets_its_time_to_stop():
    pod = only(generate([NailCheck()]), "Deployment")["spec"]["template"]["spec"]
    sleep = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert (sleep, pod["terminationGracePeriodSeconds"]) == (5, 35)
    pod = only(generate([CrateReconciler()]), "Deployment")["spec"]["template"]["spec"]
    assert "lifecycle" not in pod["containers"][0]


async def test_a_pod_on_the_hosts_network_gets_a_namespace_that_admits_it(sandbox, client):
    class Network(Plugin):
        name = "network"

        def setup(self, manager):
            anywhere = Toleration(operator="Exists", effect="NoSchedule")
            manager.pod_needs(host_network=True, tolerations=[anywhere])
            manager.pod_needs(tolerations=[anywhere])

    objects = generate([Network()], name="network")
    apply(sandbox, objects)
    deployment = only(objects, "Deployment")
    spec = deployment["spec"]["template"]["spec"]
    assert spec["tolerations"] == [{"operator": "Exists", "effect": "NoSchedule"}]
    assert deployment["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert deployment["spec"]["replicas"] == 1
    metadata = {"name": "replica", "namespace": deployment.namespace}
    pod = await client.create(Pod.from_dict({"metadata": metadata, "spec": spec}), dry_run=True)
    assert pod.spec.host_network


def test_kustomize_takes_the_output(sandbox, tmp_path):
    objects = generate([CrateReconciler(), NailCheck(), NailConversion()], "--namespace=a,b")
    Path(tmp_path, "deploy.yaml").write_text(manifests.dump(objects))
    kustomization = {
        "resources": ["deploy.yaml"],
        "images": [{"name": "registry.example/crates", "newTag": "2"}],
    }
    Path(tmp_path, "kustomization.yaml").write_text(json.dumps(kustomization))
    Path(tmp_path, "built.yaml").write_text(sandbox.kubectl("kustomize", tmp_path))
    built = manifests.load(tmp_path / "built.yaml")
    assert sorted(map(str, built)) == sorted(map(str, objects))
    assert "registry.example/crates:2" in str(only(built, "Deployment")["spec"])
