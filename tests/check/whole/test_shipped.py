"""Whole checks of the examples, the plugins and a new project. `CHECK_BUDGET` limits each."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import asyncpg
import pytest

from ctrlpy import Client, Config
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import check_operator
from examples.fleet import COPY
from tests.check.scenarios import Table
from tests.examples.test_postgres import installation, server  # noqa: F401 - fixtures
from tests.pages import ROOT

BUDGET = float(os.environ.get("CHECK_BUDGET", "300"))
STEPS = Path(__file__).parent / "steps"
pytestmark = pytest.mark.timeout(BUDGET + 600)


def check_example(name, **options):
    steps = sorted(STEPS.glob(f"{name}-*.yaml"))
    check_operator(ROOT / f"examples/{name}.py", *steps, budget=BUDGET, **options)


@pytest.mark.parametrize("name", ["widget", "worker_pool", "secret_rollout", "webhook"])
def test_an_example(name):
    check_example(name)


def test_the_embedded_example(tmp_path):
    """It makes its own manager, so its reconciler is checked through a program of two lines."""
    program = "import ctrlpy, examples.embedded\nctrlpy.main(examples.embedded.Expiry())\n"
    (target := tmp_path / "notes.py").write_text(program)
    check_operator(target, *sorted(STEPS.glob("embedded-*.yaml")), budget=BUDGET)


def test_the_dns_example(tmp_path, monkeypatch):
    class Files:
        def reset(self):
            for file in tmp_path.iterdir():
                file.unlink()

        def read(self):
            return {file.name: file.read_text() for file in tmp_path.iterdir()}

    monkeypatch.setenv("HOSTS_DIR", str(tmp_path))
    check_example("dns_records", outside=Files())


def test_the_ledger_example(tmp_path):
    ledger = Table(tmp_path / "ports.db", "ports", "port INT UNIQUE, holder TEXT UNIQUE")
    check_example("port_ledger", flags=["--ledger", ledger.file], outside=ledger)


def test_the_postgres_example(server):  # noqa: F811
    async def fetch(*statements):
        connection = await asyncpg.connect(server.url)
        try:
            return [await connection.fetch(each) for each in statements]
        finally:
            await connection.close()

    class Server:
        async def reset(self):
            await fetch("DROP DATABASE IF EXISTS shop WITH (FORCE)", "DROP ROLE IF EXISTS shop")

        async def read(self):
            databases, roles = await fetch(
                "SELECT datname, datconnlimit, datallowconn FROM pg_database",
                "SELECT rolname, rolcanlogin FROM pg_roles",
            )
            return {"databases": databases, "roles": roles}

    check_example("postgres", flags=["--postgres-url", server.url], outside=Server())


class Copies:
    """The ConfigMaps that the fleet example has made in a member."""

    def __init__(self, member):
        self.config = Config.load(kubeconfig=member.kubeconfig)

    async def reset(self):
        async with Client.connect(self.config) as client:
            await client.delete_all(ConfigMap, namespace="default", labels=COPY)

    async def read(self):
        async with Client.connect(self.config) as client:
            return {"copies": {c.name: c.data for c in await client.list(ConfigMap, labels=COPY)}}


def test_the_fleet_example(tmp_path):
    with Sandbox() as member:
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "edge", "labels": {"example.com/member": "true"}},
            "stringData": {"kubeconfig": member.kubeconfig.read_text()},
        }
        (tmp_path / "member.json").write_text(json.dumps(secret))
        shutil.copy(STEPS / "fleet-1.yaml", tmp_path)
        steps = tmp_path, STEPS / "fleet-2.yaml"
        check_operator(ROOT / "examples/fleet.py", *steps, outside=Copies(member), budget=BUDGET)


def test_every_example_has_steps():
    examples = {file.stem for file in (ROOT / "examples").glob("*.py")}
    assert examples == {file.stem.removesuffix("-1") for file in STEPS.glob("*-1.yaml")}


# Each waiver is for something that the plugin's page states.
VOLUMES_STAY = ["clean-up:PersistentVolumeClaim"]
# Etcd and NestedEtcd restart a member only if the others answer, and in a sandbox none does.
NO_ROLLOUT = [
    f"{tried}:{what}" for tried in ("history", "missed-steps") for what in ("Pod", "Etcd.status")
]
ANTREA_STAYS = [f"clean-up:{kind}/antrea-*" for kind in ("ConfigMap", "DaemonSet", "Deployment")]
MADE_AT_EACH_START = ["Service/machines"]
# Gardener's `lastOperation` tells a first operation from a later one.
LAST_OPERATION = [
    f"{tried}:{kind}.status.lastOperation.{field}"
    for tried in ("history", "missed-steps")
    for kind in ("DNSRecord", "Worker")
    for field in ("type", "description")
]
GARDENER = MADE_AT_EACH_START + LAST_OPERATION
# Only the next operation brings back what an operation has made.
SEED_DRIFT = ["drift:NetworkPolicy", "drift:Secret", "drift:ManagedResource"]


@pytest.mark.parametrize(
    ("plugin", "sample", "waive"),
    [
        ("clusterset", "clusterset", []),
        ("etcd", "etcd", VOLUMES_STAY + NO_ROLLOUT),
        ("nestedcontrolplane", "nestedcontrolplane", [*VOLUMES_STAY, "drift:Pod"]),
        ("antreainstall", "antreainstall", ANTREA_STAYS),
        ("provider-local", "providerlocal", GARDENER + SEED_DRIFT),
        ("provider-local", "providerlocal-shoot", [*GARDENER, "drift"]),
    ],
)
def test_a_plugin(plugin, sample, waive, monkeypatch):
    monkeypatch.chdir(ROOT)
    steps = [f"examples/samples/{sample}.yaml", (STEPS / f"{sample}-2.yaml").relative_to(ROOT)]
    flags = ["--controllers", plugin]
    check_operator("controllers.main", *steps, flags=flags, waive=waive, budget=BUDGET)


def test_a_new_project_passes_its_check(tmp_path):
    subprocess.run([sys.executable, "-m", "ctrlpy", "init", "lamp"], cwd=tmp_path, check=True)
    command = [sys.executable, "-m", "pytest", "-s", "tests/test_check.py"]
    tests = subprocess.run(command, cwd=tmp_path / "lamp", capture_output=True, text=True)
    assert "No findings in 17 cases" in tests.stdout, tests.stdout
    assert tests.returncode == 0
