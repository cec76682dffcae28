"""What a new user does first, from `ctrlpy init` to a running operator."""

import json

from tests.e2e.programs import ctrlpy


def test_a_new_project_makes_its_sample_ready_under_restricted_pod_security(
    request, images, helm, kubectl, namespace, tmp_path
):
    project = tmp_path / "backup-operator"
    ctrlpy("init", project)
    image = images.build(project)
    ctrlpy("generate", "helm", "backup_operator", f"--image={image}", "--output=chart", cwd=project)

    here = f"--namespace={namespace}"
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    helm("install", "nightly", project / "chart", here)
    request.addfinalizer(lambda: kubectl("delete", "crd/backups.example.com", "--wait=false"))
    request.addfinalizer(lambda: helm("uninstall", "nightly", here))
    kubectl("rollout", "status", here, "deployment/nightly-backup-operator", "--timeout=120s")
    kubectl("apply", here, "--filename", project / "sample.yaml")
    kubectl("wait", here, "--for=condition=Ready", "backup/sample", "--timeout=60s")

    pods = json.loads(kubectl("get", "pods", here, "-ojson"))["items"]
    assert {each["status"]["containerStatuses"][0]["restartCount"] for each in pods} == {0}
