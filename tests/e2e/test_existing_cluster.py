"""A user's own tests with `--ctrlpy-kubeconfig`, each run in a pytest of its own."""

import base64
import json
import re

import yaml

from tests.testing.test_projects import run_pytest

TESTS = """
from pathlib import Path
from ctrlpy import ObjectMeta, Reconciler
from ctrlpy.api.core_v1 import ConfigMap, Node
from ctrlpy.testing import eventually

class Holder(Reconciler[ConfigMap]):
    finalizer = "example.com/hold"

    async def reconcile(self, config):
        pass

    async def finalize(self, config):
        pass

async def test_with_an_operator(operate, client, namespace):
    Path("namespace").write_text(namespace)
    operator = await operate(Holder(), least_privilege=True, controller_manager=True)
    await client.create(ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace)))

    async def held():
        return (await client.get(ConfigMap, "a", namespace)).metadata.finalizers

    assert await eventually(held) == ["example.com/hold"]
    assert not operator.manager.in_sandbox
    assert await client.list(Node)

async def test_with_stand_ins(operate):
    await operate(Holder(), stand_ins=True)

def test_with_the_recorder(recorder):
    assert False

def test_that_asks_for_the_sandbox_late(request):
    request.getfixturevalue("sandbox")
    assert False
"""


def test_they_run_on_the_cluster_and_leave_no_namespace_and_no_rights(kubectl, tmp_path):
    # Tools such as minikube keep the authority in a file beside the kubeconfig.
    document = yaml.safe_load(kubectl("config", "view", "--flatten", "--minify"))
    cluster = document["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster.pop("certificate-authority-data")))
    cluster["certificate-authority"] = "ca.crt"
    (tmp_path / "config").write_text(json.dumps(document))
    (tmp_path / "test_it.py").write_text(TESTS)

    def rights():
        kinds = "serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
        return set(re.findall(r"\S+/operator-\w+", kubectl("get", kinds, "-A", "-oname")))

    before = rights()
    settings = ["asyncio_mode = auto", "asyncio_default_fixture_loop_scope = function"]
    output = run_pytest(tmp_path, "-rs", "--ctrlpy-kubeconfig=config", settings=settings)

    assert re.search(r"^1 passed, 3 skipped in ", output, re.MULTILINE), output
    assert output.count("needs the sandbox, and --ctrlpy-kubeconfig chose") == 3
    namespace = (tmp_path / "namespace").read_text()
    assert kubectl("get", "namespace", namespace, "--ignore-not-found") == ""
    assert rights() == before
