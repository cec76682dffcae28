"""The operator that installs the Pod network has to start without one."""

import json

import yaml

from checks.node import ROOT
from tests.controllers.antreainstall.cluster import ipsec_release
from tests.e2e.programs import ctrlpy


def test_the_generated_deployment_starts_and_installs_on_a_node_without_a_network_plugin(
    request, images, no_network_plugin, kubectl, tmp_path
):
    release = ipsec_release(tmp_path)
    image = images.operator("-m", "controllers.main", files=[release])
    manifests = ctrlpy(
        *("generate", "deploy", "controllers.main", f"--image={image}"),
        *("--controllers=antreainstall", f"--antreainstall-manifests=/app/{release.name}"),
    )
    (deployment,) = (each for each in yaml.safe_load_all(manifests) if each["kind"] == "Deployment")
    sample = f"--filename={ROOT / 'examples/samples/antreainstall.yaml'}"
    inventory = ("--namespace=kube-system", "configmap/antrea-install-inventory")
    request.addfinalizer(lambda: kubectl("delete", "--ignore-not-found", *inventory))
    request.addfinalizer(lambda: kubectl("delete", "--ignore-not-found", f"--filename={release}"))
    request.addfinalizer(lambda: kubectl("delete", "-f-", input=manifests))
    taint = "{.spec.taints[?(@.effect=='NoSchedule')].key}=node.kubernetes.io/not-ready"
    kubectl("wait", f"--for=jsonpath={taint}", "--timeout=90s", "node", "--all")

    kubectl("apply", "--server-side", "-f-", input=manifests)
    kubectl("rollout", "status", "--timeout=240s", "-f-", input=json.dumps(deployment))

    request.addfinalizer(lambda: kubectl("delete", "--wait=false", sample))
    kubectl("apply", sample)
    install = ("--namespace=antrea-operator", "antreainstall/antrea-install")
    kubectl("wait", "--for=condition=Degraded=false", "--timeout=120s", *install)
    assert kubectl("get", "--namespace=kube-system", "daemonset/antrea-agent", "--output=name")
    kubectl("wait", "--for=condition=Ready=false", "--timeout=0", "node", "--all")
