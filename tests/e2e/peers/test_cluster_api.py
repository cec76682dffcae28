"""NestedControlPlane beside Cluster API's core manager, which has its own rights and webhooks."""

import base64
import json
import shutil

import pytest
import yaml

from checks import peers
from checks.node import ROOT
from checks.node.base_images import SHELL
from checks.node.commands import RigError
from ctrlpy import pki
from ctrlpy.testing import eventually
from tests.e2e.programs import ctrlpy

SAMPLE = ROOT / "examples/samples/nestedcontrolplane.yaml"
HOME = "capi-system"
TENANTS = "--namespace=tenants"


@pytest.fixture
def install(request, kubectl):
    """Applies manifests and waits for their Deployment. They are deleted after the test."""

    def apply(objects):
        text = yaml.safe_dump_all(objects)
        request.addfinalizer(lambda: kubectl("delete", "--wait=false", "-f-", input=text))
        kubectl("apply", "--server-side", "-f-", input=text)
        (deployment,) = (each for each in objects if each["kind"] == "Deployment")
        kubectl("rollout", "status", "--timeout=300s", "-f-", input=json.dumps(deployment))

    return apply


@pytest.fixture
async def cluster_api(images, kubectl, tmp_path):
    """Cluster API's own manifests, with the certificate that cert-manager would have made."""
    shutil.copy(peers.program("cluster-api"), tmp_path / "manager")
    (tmp_path / "Dockerfile").write_text(f"FROM {SHELL}\nCOPY manager /manager\n")
    image = images.build(tmp_path)

    authority = await pki.Authority.generate("capi-ca", algorithm="ec")
    host = f"capi-webhook-service.{HOME}.svc"
    leaf = await authority.issue(pki.LeafSpec(common_name=host, usages=["server"], sans=[host]))
    bundle = base64.b64encode(authority.cert_pem).decode()

    rendered = kubectl("kustomize", peers.files("cluster-api") / "config/default")
    objects = [o for o in yaml.safe_load_all(rendered) if "cert-manager.io" not in o["apiVersion"]]
    for obj in objects:
        conversion = obj.get("spec", {}).get("conversion", {}).get("webhook")
        for webhook in [conversion] if conversion else obj.get("webhooks", ()):
            webhook["clientConfig"]["caBundle"] = bundle
        if obj["kind"] == "Deployment":
            (container,) = obj["spec"]["template"]["spec"]["containers"]
            # Its arguments hold variables for clusterctl, and the defaults do as well.
            container |= {"image": image, "imagePullPolicy": "Never", "args": []}
            # Without optimisation, and on a small node, it is slow to start.
            container["startupProbe"] = container["livenessProbe"] | {"failureThreshold": 300}
            container["startupProbe"]["periodSeconds"] = 1
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "capi-webhook-service-cert", "namespace": HOME},
        "stringData": {"tls.crt": leaf.cert_pem.decode(), "tls.key": leaf.key_pem.decode()},
    }
    return [*objects, secret]


async def test_the_sample_is_adopted_becomes_available_and_is_deleted(
    request, cluster_api, install, images, kubectl
):
    def get(*what):
        return json.loads(kubectl("get", TENANTS, *what, "--output=json"))

    install(cluster_api)
    image = images.operator("-m", "controllers.main")
    generate = ("generate", "deploy", "controllers.main", "--controllers=nestedcontrolplane")
    install(list(yaml.safe_load_all(ctrlpy(*generate, f"--image={image}", "--replicas=1"))))

    request.addfinalizer(lambda: kubectl("delete", "namespace/tenants", "--timeout=180s"))
    # The Service of Cluster API's webhooks may be a moment behind its Pod.
    await eventually(lambda: _accepts(kubectl), timeout=60, interval=1)
    kubectl("wait", TENANTS, "--for=condition=Available", "cluster/acme", "--timeout=480s")

    cluster = get("cluster/acme")
    initialization = cluster["status"]["initialization"]
    assert initialization == {"controlPlaneInitialized": True, "infrastructureProvisioned": True}
    for kind in ("nestedcontrolplane", "nestedcluster"):
        metadata = get(f"{kind}/acme")["metadata"]
        # The sandbox's stand-in is tested for the same.
        (owner,) = metadata["ownerReferences"]
        assert (owner["uid"], owner.get("controller", False)) == (cluster["metadata"]["uid"], False)
        assert metadata["labels"] == {"cluster.x-k8s.io/cluster-name": "acme"}

    kubectl("delete", TENANTS, "cluster/acme", "--timeout=120s")

    def nothing_is_left():
        kinds = "capn,secrets,services,statefulsets,poddisruptionbudgets,pods"
        assert [(each["kind"], each["metadata"]["name"]) for each in get(kinds)["items"]] == []

    await eventually(nothing_is_left, timeout=120, interval=1)
    claims = [each["metadata"]["name"] for each in get("persistentvolumeclaims")["items"]]
    assert claims == [f"data-acme-etcd-{ordinal}" for ordinal in range(3)]


def _accepts(kubectl):
    try:
        return kubectl("apply", f"--filename={SAMPLE}")
    except RigError as error:
        raise AssertionError(error) from None
