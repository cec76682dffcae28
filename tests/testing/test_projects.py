"""The kit in other projects, each with a pytest of its own."""

import os
import re
import subprocess
import sys

import pytest

from tests.pages import ROOT, blocks, write_files

LOOPS_AND_LOGS = """
import pytest
from ctrlpy import ObjectMeta, Reconciler
from ctrlpy.api.core_v1 import ConfigMap

class Greeter(Reconciler[ConfigMap]):
    async def reconcile(self, config):
        self.log.info("greeting")

async def greet(operate, client, namespace):
    operator = await operate(Greeter(), manual=True)
    config = ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace))
    await operator.reconcile(await client.create(config))

async def test_on_the_default_loop(operate, client, namespace):
    await greet(operate, client, namespace)

@pytest.mark.asyncio(loop_scope="module")
async def test_on_a_marked_loop(operate, client, namespace):
    await greet(operate, client, namespace)

async def test_that_fails(operate, client, namespace):
    await greet(operate, client, namespace)
    assert False

def test_without_the_sandbox():
    import logging
    assert logging.getLogger().level == logging.WARNING
"""


def run_pytest(folder, *args, settings=()):
    (folder / "pytest.ini").write_text("\n".join(["[pytest]", *settings]))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *args]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_the_tests_in_the_docs_pass_in_strict_mode_under_xdist(tmp_path):
    write_files(ROOT / "docs/tutorial.md", tmp_path)
    _, _, first_example = next(blocks(ROOT / "docs/testing.md"))
    (tmp_path / "test_widget.py").write_text(first_example)
    (tmp_path / "widget.py").write_text((ROOT / "examples/widget.py").read_text())
    output = run_pytest(tmp_path, "-n", "2")
    assert re.search(r"^3 passed in ", output, re.MULTILINE), output


def test_fixtures_follow_the_loop_of_the_test_and_a_failure_shows_the_logs(tmp_path):
    (tmp_path / "test_it.py").write_text(LOOPS_AND_LOGS)
    settings = [
        "asyncio_mode = auto",
        "asyncio_default_fixture_loop_scope = session",
        "filterwarnings = error",
    ]
    output = run_pytest(tmp_path, settings=settings)
    assert re.search(r"^1 failed, 3 passed in ", output, re.MULTILINE), output
    assert re.search(r"INFO .* greeting controller=greeter object=test-\w+/a ", output), output


@pytest.mark.parametrize("value", ["", "pytest.ini"])
def test_a_bad_kubeconfig_option_never_falls_back_to_the_environment(
    tmp_path, sandbox, monkeypatch, value
):
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    (tmp_path / "test_it.py").write_text("def test_it(namespace): pass")
    assert run_pytest(tmp_path, f"--ctrlpy-kubeconfig={value}").startswith(
        "ERROR: --ctrlpy-kubeconfig"
    )
