import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest

import ctrlpy
from ctrlpy import Flag, Options, Plugin, Unstructured
from examples.widget import WidgetReconciler
from tests.widgets import absent

ROOT = Path(__file__).parents[2]
CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")

PROGRAM = """
import ctrlpy

class Spec(ctrlpy.Model):
    broken: bool = False
    {field}: int = 0

class Lamp(ctrlpy.Resource, group="{group}", version="v1"):
    spec: Spec = Spec()

class LampReconciler(ctrlpy.Reconciler[Lamp]):
    async def reconcile(self, lamp):
        if lamp.spec.broken:
            raise ctrlpy.TerminalError("the bulb is out")

ctrlpy.main(LampReconciler())
"""


def run(*args, **options):
    return subprocess.run(
        [sys.executable, *args], capture_output=True, text=True, cwd=ROOT, **options
    )


def lamps(sandbox, namespace, *args, field="watts"):
    program = PROGRAM.format(group=f"{namespace}.example.com", field=field)
    return run("-c", program, f"--kubeconfig={sandbox.kubeconfig}", "--once", *args)


def test_the_sandbox_stays_up_prints_a_working_kubectl_line_and_leaves_nothing(tmp_path_factory):
    temp = tmp_path_factory.mktemp("t")
    command = [sys.executable, "-m", "controllers.main", "--sandbox", "--controllers=clusterset"]
    environment = os.environ | {"TMPDIR": str(temp)}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, cwd=ROOT, env=environment, process_group=0
    ) as process:
        try:
            line = next(line for line in process.stderr if "kubectl" in line)
            assert "ctrlpy status --address" in next(process.stderr)
            listing = subprocess.run(line, shell=True, capture_output=True, text=True, check=True)
            assert "clustersets.lib.projectsveltos.io" in listing.stdout
            assert processes_in(temp)
        finally:
            os.killpg(process.pid, signal.SIGINT)
            rest = process.stderr.read()
    assert (process.returncode, "Traceback" in rest) == (0, False)
    assert (list(temp.iterdir()), processes_in(temp)) == ([], [])


def processes_in(folder):
    links = Path("/proc").glob("[0-9]*/cwd")
    return [link for link in links if os.path.realpath(link).startswith(str(folder))]


def test_once_prints_each_object_and_fails_if_one_does(sandbox, namespace, tmp_path):
    head = f"apiVersion: {namespace}.example.com/v1\nkind: Lamp\n"
    manifest = tmp_path / "lamps.yaml"
    manifest.write_text(
        f"{head}metadata: {{name: a}}\n---\n{head}metadata: {{name: b}}\nspec: {{broken: true}}\n"
    )
    result = lamps(
        sandbox, namespace, "--install-crds", "--apply", manifest, "--namespace", namespace
    )
    assert result.returncode == 1
    assert [re.split(r"\s{2,}", line) for line in result.stdout.splitlines()] == [
        ["CONTROLLER", "KIND", "OBJECT", "STATE"],
        ["lamp", "Lamp", f"{namespace}/a", "Reconciled"],
        ["lamp", "Lamp", f"{namespace}/b", "Failed: the bulb is out"],
    ]


async def test_install_crds_updates_its_own_and_leaves_anyone_elses(sandbox, client, namespace):
    name = f"lamps.{namespace}.example.com"

    async def after_installing(field):
        assert lamps(sandbox, namespace, "--install-crds", field=field).returncode == 0
        return await client.get(CRD, name)

    assert await absent(client, CRD, name)
    assert "watts" in str((await after_installing("watts"))["spec"])
    ours = await after_installing("lumens")
    assert "lumens" in str(ours["spec"])
    ours["spec"]["versions"][0]["additionalPrinterColumns"] = [
        {"name": "Theirs", "type": "string", "jsonPath": ".spec"}
    ]
    theirs = await client.update(ours)
    assert await after_installing("watts") == theirs


def test_without_a_cluster_the_error_says_where_it_looked(tmp_path):
    result = run("examples/widget.py", env={"HOME": str(tmp_path)})
    assert result.returncode == 1
    assert "--sandbox" in result.stderr
    assert ".kube/config" in result.stderr
    assert "Traceback" not in result.stderr


class PaintOptions(Options):
    coats: int = 1
    """How many coats to apply."""
    glossy: bool = True
    colours: list[str] = ["white"]
    dry: Annotated[bool, Flag("--let-dry")] = False


class Paint(Plugin[PaintOptions]):
    name = "paint"


def call(monkeypatch, *args, parts=()):
    monkeypatch.setattr("ctrlpy.cli.session.run", lambda *_args, **_options: 0)
    with pytest.raises(SystemExit) as caught:
        ctrlpy.main(WidgetReconciler(), *parts, args=args)
    return caught.value.code


def test_options_become_flags_and_variables(monkeypatch, capsys):
    plugin = Paint(PaintOptions(coats=2))
    monkeypatch.setenv("CTRLPY_PAINT_COLOURS", "red,green")
    assert call(monkeypatch, "--paint-glossy=false", "--let-dry", parts=[plugin]) == 0
    assert plugin.options == PaintOptions(coats=2, glossy=False, colours=["red", "green"], dry=True)
    assert call(monkeypatch, "--help", parts=[Paint()]) == 0
    assert "How many coats to apply. Default: 1." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        ("--paint-coats=many", "--paint-coats: Input should be a valid integer"),
        ("--controllers=pain", "choose from widget, paint"),
        ("--concurrency=0", "--concurrency"),
        ("--once=maybe", "true or false"),
        ("--metrics-bind-address=8080", "HOST:PORT"),
        ("--apply=no/such/folder", "does not exist"),
        ("--namespace=", "empty"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_flag(arg, message, monkeypatch, capsys):
    assert call(monkeypatch, arg, parts=[Paint()]) == 2
    assert message in capsys.readouterr().err
