"""The images of the project's two Dockerfiles: the reference controllers', and a new project's."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
import yaml

from checks.node import ROOT
from ctrlpy import owners
from ctrlpy.api.core_v1 import Secret
from ctrlpy.manifests import load
from tests.e2e.pods import output_of, pod
from tests.e2e.programs import Program, ctrlpy

REPORT = """
import importlib, json, os, sys
importlib.import_module(sys.argv[1])
importlib.import_module("ctrlpy.cli.operator")
cached = [getattr(module.__spec__, "cached", None) for module in list(sys.modules.values())
          if getattr(module, "__spec__", None)]
compiled_now = [path for path in cached if path and not os.path.exists(path)]
print(json.dumps([os.getuid(), sorted({os.getgid(), *os.getgroups()}), compiled_now]))
"""

CLUSTER_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names: {kind: Cluster, plural: clusters}
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
"""


@pytest.fixture(scope="module")
def reference_image(images, tmp_path_factory):
    # An image is named by all files of its folder, so copy just those that the build may see.
    folder = tmp_path_factory.mktemp("context")
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    for name in ("Dockerfile", *(line[1:] for line in lines if line.startswith("!"))):
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder)
    return images.build(folder)


@pytest.fixture
def project_image(images, tmp_path):
    ctrlpy("init", tmp_path / "backup-operator")
    return images.build(tmp_path / "backup-operator")


@pytest.mark.parametrize(
    ("image", "module"),
    [("project_image", "backup_operator.__main__"), ("reference_image", "controllers.main")],
)
@pytest.mark.usefixtures("images")
async def test_an_image_compiles_nothing_at_its_start_and_has_no_root_group(
    request, client, kubectl, namespace, image, module
):
    security = {"readOnlyRootFilesystem": True, "runAsNonRoot": True}
    command = ("/opt/venv/bin/python", "-c", REPORT, module)
    image = request.getfixturevalue(image)
    wanted = pod("start", namespace, *command, image=image, container={"securityContext": security})
    assert json.loads(await output_of(client, kubectl, wanted)) == [65532, [65532], []]


@contextlib.contextmanager
def forwarded(kubeconfig, namespace, target, port):
    """Yields a local address that leads to the port."""
    command = ["kubectl", f"--kubeconfig={kubeconfig}", f"--namespace={namespace}", "port-forward"]
    command += ["--address=127.0.0.1", target, f":{port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
        finally:
            process.terminate()


async def test_the_reference_image_makes_an_etcd_and_a_control_plane_that_kubectl_can_use(
    request, reference_image, client, kubectl, kubeconfig, namespace, tmp_path
):
    here = f"--namespace={namespace}"
    manifests = ctrlpy(
        *("generate", "deploy", "controllers.main", f"--image={reference_image}", "--replicas=1"),
        *(f"--install-namespace={namespace}", "--controllers=etcd,nestedcontrolplane", here),
    )
    # Cluster API is not installed, so the test brings its kind, and plays its part below.
    if not kubectl("get", "crd/clusters.cluster.x-k8s.io", "--ignore-not-found"):
        manifests = yaml.safe_dump_all(
            [yaml.safe_load(CLUSTER_CRD), *yaml.safe_load_all(manifests)]
        )
    # An API server whose etcd is gone would use up its whole grace period.
    at_once = ("--all", "--grace-period=1", "--wait=false")
    request.addfinalizer(lambda: kubectl("delete", here, "statefulsets,pods", *at_once))
    request.addfinalizer(lambda: kubectl("delete", "-f-", input=manifests))
    kubectl("apply", "--server-side", "-f-", input=manifests)
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    # These have finalizers, and so must go while the operator still runs.
    kinds = "etcds,nestedcontrolplanes"
    request.addfinalizer(lambda: kubectl("delete", here, kinds, "--all", "--timeout=60s"))

    host = f"acme-apiserver.{namespace}.svc"
    samples = ROOT / "examples/samples"
    created = {}
    for obj in (*load(samples / "etcd.yaml"), *load(samples / "nestedcontrolplane.yaml")):
        if obj.kind == "Namespace" or obj.name == "ledger":
            continue
        obj.metadata.namespace = namespace
        if "replicas" in obj["spec"]:
            obj["spec"]["replicas"] = 1  # The node is small.
        if obj.kind == "Cluster":
            obj["spec"]["controlPlaneEndpoint"]["host"] = host
        if obj.kind == "NestedControlPlane":
            owners.set_controller(obj, created["Cluster"])
        created[obj.kind] = await client.create(obj)
    ready = ("etcd/scratch", "nestedcontrolplane/acme")
    kubectl("wait", here, "--for=jsonpath={.status.ready}=true", *ready, "--timeout=300s")

    nested_config = tmp_path / "kubeconfig"
    nested_config.write_bytes(
        (await client.get(Secret, "acme-kubeconfig", namespace)).data["value"]
    )
    with forwarded(kubeconfig, namespace, "service/acme-apiserver", 6443) as address:
        route = (f"--server=https://{address}", f"--tls-server-name={host}")
        nested = Program("kubectl", f"--kubeconfig={nested_config}", *route)
        nested("create", "namespace", "inner")
        # Only the nested controller manager makes this account.
        nested("wait", "--for=create", "--namespace=inner", "sa/default", "--timeout=120s")
    assert kubectl("get", "namespace/inner", "--ignore-not-found") == ""
