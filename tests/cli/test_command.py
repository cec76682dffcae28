import ast
import asyncio
import importlib
import json
import socket
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import ctrlpy
from ctrlpy import manifests
from ctrlpy.cli.commands import main
from ctrlpy.cli.commands.requirement import remote_url
from ctrlpy.codegen import crd_for
from tests.widgets import Gadget, install

ROOT = Path(__file__).parents[2]
WIDGET = str(ROOT / "examples/widget.py")
WEBHOOK = str(ROOT / "examples/webhook.py")
DEPLOY = ("generate", "deploy", "--image=widget:1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working folder, no cluster, and no module left over from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr("ctrlpy.cli.session.configure_logging", lambda **_: None)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def call(*args):
    return CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)


def generated(*args):
    result = call(*args)
    assert result.exit_code == 0, result.output
    Path("generated.yaml").write_text(result.stdout)
    return {obj.kind: obj for obj in manifests.load("generated.yaml")}


def container(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]


def test_help_loads_nothing_heavy():
    program = """
import sys
from ctrlpy.cli.commands import main
for line in "|init|run|check|sandbox|generate|generate deploy|generate models".split("|"):
    main([*line.split(), "--help"], standalone_mode=False)
assert not {"pydantic", "aiohttp", "jinja2", "asyncio"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_every_command_and_option_is_explained():
    def walk(command, *path):
        shown = call(*path, "--help").stdout
        assert command.help
        for option in (each for each in command.params if isinstance(each, click.Option)):
            assert option.help
            assert option.opts[0] in shown
        for name in command.list_commands(None) if isinstance(command, click.Group) else ():
            assert f"\n  {name} " in shown
            yield from walk(command.get_command(None, name), *path, name)
        yield " ".join(path)

    assert set(walk(main)) == {
        *("", "init", "run", "check", "sandbox", "migrate", "status", "explain"),
        *("generate", "generate crds", "generate deploy", "generate helm", "generate models"),
        "generate member",
    }
    assert "--leader-election-id" in call("run", WIDGET, "--reload", "--help").stdout


def test_the_lazy_names_are_those_that_a_type_checker_sees():
    tree = ast.parse(Path(ctrlpy.__file__).read_text())
    conditional = (node for node in tree.body if isinstance(node, ast.If))
    block = next(node for node in conditional if ast.unparse(node.test) == "TYPE_CHECKING")
    homes = {alias.name: node.module for node in block.body for alias in node.names}
    assert sorted(homes) == sorted(ctrlpy.__all__)
    for name, home in homes.items():
        assert getattr(ctrlpy, name) is getattr(importlib.import_module(home), name)
    assert not hasattr(ctrlpy, "Reconcilr")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", WIDGET], "no cluster is configured"),
        (["run", "absent.py"], "there is no file absent.py"),
        (["run", "absent.py", "--reload"], "there is no file absent.py"),
        (["run", "absent.main"], "neither a file nor a module"),
        (["run", "controllers.absent.main"], "neither a file nor a module"),
        (["run", "controllers.main:main"], "neither a file nor a module"),
        (["run", "controllers"], "a package without __main__.py"),
        (["run", "--sandbox", WIDGET], "TARGET comes before"),
        (["run", "silent.py"], "never calls ctrlpy.main"),
        (["run", "broken.py"], "broken.py, line 2: NameError"),
        (["run", "needy"], "needy.py, line 1: ModuleNotFoundError"),
        (["run", "garbled.py"], "(garbled.py, line 1)"),
        ([*DEPLOY, "silent.py"], "never calls ctrlpy.main"),
        ([*DEPLOY, "blocking.py"], "reconcile must be declared with `async def`"),
        ([*DEPLOY, "uncalled.py"], "write WidgetReconciler()"),
        ([*DEPLOY, WIDGET, "--sandbox"], "takes no --sandbox"),
        ([*DEPLOY, WIDGET, "--namespce=a"], "--namespace"),
        ([*DEPLOY, WIDGET, "--name=view"], "a role of Kubernetes"),
        ([*DEPLOY, WIDGET, "--name=Big"], "lower-case"),
        ([*DEPLOY, WIDGET, "--image="], "--image"),
        ([*DEPLOY, WIDGET, "--check"], "--check needs --output"),
        ([*DEPLOY, WIDGET, "--no-leader-elect", "--replicas=2"], "without leader election"),
        ([*DEPLOY, WIDGET, "--health-probe-bind-address=127.0.0.1:81"], "every interface"),
        ([*DEPLOY, WIDGET, "--metrics-bind-address=:8081"], "a port of its own"),
        ([*DEPLOY, WIDGET, "--output=silent.py"], "was not generated by ctrlpy"),
        ([*DEPLOY, WEBHOOK, "--webhook-namespace=other"], "--install-namespace other"),
        ([*DEPLOY, WIDGET, "--cert-manager"], "there is neither"),
        ([*DEPLOY, WEBHOOK, "--user-roles"], "defines none"),
        ([*DEPLOY, WIDGET, "--metrics-service", "--metrics-bind-address=0"], "a fixed port"),
        (["generate", "helm", WIDGET], "--output"),
        (["generate", "helm", WEBHOOK, "-o", "chart", "--webhook-namespace=a"], "the release's"),
        (["generate", "crds", WEBHOOK], "defines no kind"),
        (["generate", "models"], "give a PATH"),
        (["generate", "models", "silent.py"], "holds no objects"),
        (["generate", "models", "--from-cluster=example.com"], "no cluster is configured"),
        (["sandbox", "--kubernetes-version=new"], "is not a Kubernetes version"),
        (["init", "operator"], "taken as a name in Python"),
        (["init", "9lives"], "NAME must be"),
        (["init", "model"], "another --kind"),
        (["init", "a", "--kind=lamp"], "--kind must be"),
        (["init", "a", "--group=nodot"], "--group must be"),
        (["init", "a", "--group=x.k8s.io"], "belongs to Kubernetes"),
    ],
)
def test_a_usual_mistake_gets_one_line(args, message):
    widget = Path(WIDGET).read_text()
    for name, text in {
        "silent": "# Nothing here.",
        "broken": "import ctrlpy\nmain()",
        "needy": "import absent_package",
        "garbled": "def (",
        "blocking": widget.replace("async def", "def").replace("await ", ""),
        "uncalled": widget.replace("WidgetReconciler()", "WidgetReconciler"),
    }.items():
        Path(f"{name}.py").write_text(text)
    real = ctrlpy.main
    result = call(*args)
    assert result.exit_code in (1, 2)
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr.splitlines()[-1]
    assert ("Traceback" in result.output, result.stdout, ctrlpy.main) == (False, "", real)


def test_once_on_an_unreachable_cluster_gets_one_line(sandbox):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"--server=https://127.0.0.1:{closed.getsockname()[1]}"
        result = call("run", WIDGET, "--once", "--kubeconfig", sandbox.kubeconfig, server)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, "the cluster cannot be reached" in line) == (1, True)


def test_flags_shape_the_result_and_become_arguments_but_variables_do_not(monkeypatch):
    monkeypatch.setenv("CTRLPY_METRICS_BIND_ADDRESS", "0")
    flags = ["--controllers", "clusterset", "--namespace=a", "--health-probe-bind-address=:99"]
    flags += ["--leader-elect-lease-duration", "1m", "--leader-elect-renew-deadline=40s"]
    objects = generated(*DEPLOY, "controllers.main", *flags, "--replicas=3")
    assert container(objects)["args"] == flags
    assert [port["containerPort"] for port in container(objects)["ports"]] == [8080, 99]
    assert objects["Deployment"]["spec"]["replicas"] == 3
    assert objects["Namespace"].name == "clusterset-operator-system"


def test_a_namespace_that_is_named_is_neither_created_nor_labelled():
    objects = generated(*DEPLOY, WIDGET, "--install-namespace=kube-system", "--no-leader-elect")
    assert "Namespace" not in objects
    assert objects["Deployment"].namespace == "kube-system"
    spec = objects["Deployment"]["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})


def test_check_fails_on_a_missing_or_stale_file_and_writes_nothing():
    line, file = [*DEPLOY, WIDGET, "-o", "config/deploy.yaml"], Path("config/deploy.yaml")
    assert "is missing" in call(*line, "--check").stderr
    assert call(*line).exit_code == call(*line, "--check").exit_code == 0
    before = file.read_text()
    stale = call(*line, "--check", "--image=widget:2")
    assert (stale.exit_code, file.read_text()) == (1, before)
    assert "+        image: widget:2" in stale.stderr


def test_all_plugins_give_the_same_bytes_in_another_process(monkeypatch):
    line = [*DEPLOY, "controllers.main", "--antreainstall-manifests=/manifests"]
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    other = subprocess.run([sys.executable, "-m", "ctrlpy", *line], capture_output=True, check=True)
    assert other.stdout == call(*line).stdout_bytes


def test_models_come_from_files():
    Path("crd.yaml").write_text(manifests.dump([crd_for(Gadget)]))
    assert call("generate", "models", "crd.yaml", "--output=models.py").exit_code == 0
    assert "class Gadget(" in Path("models.py").read_text()


async def test_models_come_from_a_cluster_by_crd_or_by_group(sandbox, client):
    await install(client, Gadget)

    def fetch(name):
        return call(
            "generate", "models", "--from-cluster", name, "--kubeconfig", sandbox.kubeconfig
        )

    assert "class Gadget(" in (await asyncio.to_thread(fetch, "gadgets.test.example.com")).stdout
    assert "class Gadget(" in (await asyncio.to_thread(fetch, "test.example.com")).stdout
    assert "named absent.example" in (await asyncio.to_thread(fetch, "absent.example")).stderr


def test_a_new_project_passes_its_test_and_generates_its_manifests(monkeypatch):
    assert call("init", "backup-plan-operator", "--group=init.example.com").exit_code == 0
    monkeypatch.chdir("backup-plan-operator")
    crd = generated("generate", "crds", "backup_plan_operator")["CustomResourceDefinition"]
    assert crd.name == "backupplans.init.example.com"
    assert "What to put into the ConfigMap." in str(crd["spec"])
    assert generated(*DEPLOY, "backup_plan_operator/")["Deployment"].name == "backup-plan-operator"
    # `nox -s check` runs the project's other test, which takes half a minute.
    command = [sys.executable, "-m", "pytest", "--deselect=tests/test_check.py"]
    tests = subprocess.run(command, capture_output=True, text=True)
    assert "1 passed, 1 deselected" in tests.stdout, tests.stdout


def test_init_overwrites_nothing():
    Path("lamp").mkdir()
    Path("lamp/README.md").write_text("Mine")
    assert "README.md exists already" in call("init", "lamp").stderr
    assert [(file.name, file.read_text()) for file in Path("lamp").iterdir()] == [
        ("README.md", "Mine")
    ]


def project_from(monkeypatch, origin):
    # Once the importlib-metadata package is imported, the class is one of its own.
    distribution = type(metadata.distribution("ctrlpy"))
    read = distribution.read_text
    monkeypatch.setattr(
        distribution,
        "read_text",
        lambda self, name: json.dumps(origin) if name == "direct_url.json" else read(self, name),
    )
    assert call("init", "lamp").exit_code == 0
    return tomllib.loads(Path("lamp/pyproject.toml").read_text())["project"]


def test_a_local_ctrlpy_goes_along_as_a_wheel_with_its_templates(monkeypatch):
    project = project_from(monkeypatch, {"url": "file:///gone", "dir_info": {}})
    [wheel] = Path("lamp/vendor").iterdir()
    assert project["dependencies"] == [f"ctrlpy @ {{root:uri}}/vendor/{wheel.name}"]
    with zipfile.ZipFile(wheel) as archive:
        assert "ctrlpy/cli/commands/project/Dockerfile.j2" in archive.namelist()
        assert not [name for name in archive.namelist() if name.endswith(".pyc")]


def test_a_ctrlpy_from_git_is_pinned_and_the_image_build_gets_git(monkeypatch):
    vcs = {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}
    project = project_from(monkeypatch, {"url": "https://git.example/c.git", "vcs_info": vcs})
    assert project["dependencies"] == ["ctrlpy @ git+https://git.example/c.git@abc"]
    assert "recommends git" in Path("lamp/Dockerfile").read_text()
    assert not Path("lamp/vendor").exists()


def test_an_archive_is_pinned_by_its_hash_and_an_unknown_origin_has_no_url():
    archive = {"url": "https://a.example/c.zip", "archive_info": {"hashes": {"sha256": "ff"}}}
    pinned = remote_url(json.dumps(archive | {"subdirectory": "a/b"}))
    assert pinned == "https://a.example/c.zip#sha256=ff&subdirectory=a/b"
    assert remote_url(None) is None
