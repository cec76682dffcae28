import yaml

from tests.codegen.operators import generate


def test_the_generated_pod_needs_neither_a_pod_network_nor_a_ready_node():
    flags = ("--image=operator:1", "--controllers=antreainstall")
    text = generate("deploy", "controllers.main", *flags).stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(text)}
    labels = objects["Namespace"]["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "privileged"
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    assert pod["hostNetwork"]
    not_ready = {
        "key": "node.kubernetes.io/not-ready",
        "operator": "Exists",
        "effect": "NoSchedule",
    }
    assert not_ready in pod["tolerations"]
