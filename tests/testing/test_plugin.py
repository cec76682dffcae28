import subprocess
import sys


def test_the_namespace_exists_and_is_empty(sandbox, namespace):
    assert sandbox.kubectl("get", "namespace", namespace, "-ojsonpath={.status.phase}") == "Active"
    assert sandbox.kubectl("get", "pods,configmaps", "-n", namespace, "-oname") == ""
    assert sandbox.create_namespace() != namespace


def test_loading_the_plugin_imports_nothing_heavy():
    program = "import sys, ctrlpy.testing.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiohttp", "cryptography", "kubernetes_asyncio", "rattler"} & set(loaded)
