"""What a new user does first, from `ctrlpy init` to a running operator."""

import json

from tests.e2e.programs import ctrlpy


def test_a_new_project_makes_its_sample_ready_under_restricted_pod_security(
    request, images, kubectl, namespace, tmp_path
):
    project = tmp_path / "backup-operator"
    ctrlpy("init", project)
    image = images.build(project)
    options = (f"--image={image}", f"--install-namespace={namespace}")
    manifests = ctrlpy("generate", "deploy", "backup_operator", *options, cwd=project)

    here = f"--namespace={namespace}"
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    request.addfinalizer(lambda: kubectl("delete", "--wait=false", "-f-", input=manifests))
    kubectl("apply", "--server-side", "-f-", input=manifests)
    kubectl("rollout", "status", here, "deployment/backup-operator", "--timeout=120s")
    kubectl("apply", here, "--filename", project / "sample.yaml")
    kubectl("wait", here, "--for=condition=Ready", "backup/sample", "--timeout=60s")

    pods = json.loads(kubectl("get", "pods", here, "-ojson"))["items"]
    assert {each["status"]["containerStatuses"][0]["restartCount"] for each in pods} == {0}
