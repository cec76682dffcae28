"""The node does what the other tests count on."""

import json
import shlex

import pytest

from checks.node import ROOT
from checks.node.base_images import COREDNS, ETCD, PYTHON
from ctrlpy.api.core_v1 import PersistentVolumeClaim, Service
from tests.e2e.images import Images
from tests.e2e.pods import output_of, pod


async def test_a_pod_reaches_a_service_by_its_name(client, kubectl, namespace):
    serve = "echo hello >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"
    await client.create(pod("server", namespace, "sh", "-c", serve))
    spec = {"selector": {"name": "server"}, "ports": [{"port": 80, "targetPort": 8080}]}
    metadata = {"name": "greeter", "namespace": namespace}
    service = await client.create(Service.from_dict({"metadata": metadata, "spec": spec}))

    name = f"greeter.{namespace}.svc.cluster.local"
    fetch = f"until wget -qO- http://{name}; do sleep 0.5; done; nslookup -type=a {name}"
    log = await output_of(client, kubectl, pod("caller", namespace, "sh", "-c", fetch))

    assert "hello" in log.splitlines()
    assert f"Address: {service.to_dict()['spec']['clusterIP']}" in log.splitlines()


async def test_a_claim_keeps_its_data_from_one_pod_to_the_next(client, kubectl, namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "namespace": namespace}
    await client.create(PersistentVolumeClaim.from_dict({"metadata": metadata, "spec": spec}))
    mounted = {
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "securityContext": {"runAsUser": 65532},
    }
    writer = pod("writer", namespace, "sh", "-c", "echo kept >/data/file", **mounted)
    await output_of(client, kubectl, writer)
    reader = pod("reader", namespace, "cat", "/data/file", **mounted)
    assert await output_of(client, kubectl, reader) == "kept\n"


@pytest.mark.parametrize(
    ("image", "command", "says"),
    [
        (PYTHON, ["pip", "--version"], "(python 3.13)"),
        (ETCD, ["etcd", "--version"], "etcd Version: 3.6.5"),
        (COREDNS, ["coredns", "-version"], "CoreDNS-1.8.4"),
        ("registry.k8s.io/kube-apiserver:{}", ["kube-apiserver", "--version"], "Kubernetes {}"),
        (
            "registry.k8s.io/kube-controller-manager:{}",
            ["kube-controller-manager", "--version"],
            "Kubernetes {}",
        ),
    ],
    ids=["python", "etcd", "coredns", "kube-apiserver", "kube-controller-manager"],
)
async def test_a_base_image_runs_its_program(rig, client, kubectl, namespace, image, command, says):
    version = json.loads(kubectl("get", "--raw=/version"))["gitVersion"].partition("-")[0]
    wanted = pod("version", namespace, *command, image=image.format(version))
    assert says.format(version) in await output_of(client, kubectl, wanted)


async def test_an_operator_image_has_the_files_as_they_are_now(
    client, images, kubectl, namespace, tmp_path
):
    program = tmp_path / "program.py"
    for word in ("first", "second"):
        program.write_text(f"import controllers.main, ctrlpy\nprint({word!r}, ctrlpy.__file__)")
        image = images.operator("-m", "program", files=[program])
        log = await output_of(client, kubectl, pod(word, namespace, image=image))
        assert log == f"{word} /app/ctrlpy/__init__.py\n"


def test_helm_installs_a_chart(helm, kubectl, namespace, tmp_path):
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: one, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/config.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n"
    )
    helm("install", "released", tmp_path, f"--namespace={namespace}")
    assert kubectl("get", "configmap/released", f"--namespace={namespace}", "--output=name")


async def test_a_pod_on_the_hosts_network_needs_no_network_plugin(
    no_network_plugin, client, kubectl, namespace
):
    anywhere = {"hostNetwork": True, "tolerations": [{"operator": "Exists"}]}
    assert await output_of(client, kubectl, pod("a", namespace, "hostname", **anywhere)) == "rig\n"


async def test_an_image_can_be_built_by_a_given_command(rig, client, kubectl, namespace, tmp_path):
    (tmp_path / "Dockerfile").write_text('FROM busybox:1.35\nRUN echo built >/a\nCMD ["cat", "/a"]')
    command = f'cd {shlex.quote(str(ROOT))} && python -m checks.node build "$FOLDER" "$NAME"'
    image = Images(None, command).build(tmp_path)
    assert await output_of(client, kubectl, pod("a", namespace, image=image)) == "built\n"
