"""`ctrlpy generate crds --against`."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from ctrlpy.cli.commands import main

PROGRAM = """
import ctrlpy

class Spec(ctrlpy.Model):
    {fields}

class Rivet(ctrlpy.Resource, group="against.example.com", version="v1", {keywords}):
    spec: Spec

class Rivets(ctrlpy.Reconciler[Rivet]):
    async def reconcile(self, rivet):
        pass

ctrlpy.main(Rivets())
"""
FIRST = "size: int = 0; note: str = ''"


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert generate(FIRST, "-o", "crds.yaml").exit_code == 0


def generate(fields, *args, keywords=""):
    Path("rivets.py").write_text(PROGRAM.format(fields=fields, keywords=keywords))
    return CliRunner().invoke(
        main, ["generate", "crds", "rivets.py", *args], catch_exceptions=False
    )


def test_breaking_changes_are_all_named_and_nothing_is_written():
    before = Path("crds.yaml").read_text()
    result = generate("size: str = ''; owner: str", "--against=crds.yaml", "-o", "crds.yaml")
    assert result.exit_code == 1
    assert result.stderr.splitlines()[1:] == [
        "  rivets.against.example.com: v1: spec.note is removed",
        "  rivets.against.example.com: v1: spec.size changes from integer to string",
        "  rivets.against.example.com: v1: spec.owner becomes required",
    ]
    assert Path("crds.yaml").read_text() == before


def test_a_harmless_change_is_written():
    result = generate(f"{FIRST}; owner: str = ''", "--against=crds.yaml", "-o", "crds.yaml")
    assert (result.exit_code, result.output) == (0, "")
    assert "owner" in Path("crds.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "old.yaml"),
        ("apiVersion: v1\nkind: Secret\n", "old.yaml holds no CustomResourceDefinition"),
        (
            "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n"
            "metadata: {name: rivets.against.example.com}\nspec: {}\n",
            "cannot read the CRD rivets.against.example.com: it lacks 'versions'",
        ),
    ],
)
def test_nothing_to_compare_with_is_no_success(text, problem):
    if text is not None:
        Path("old.yaml").write_text(text)
    result = generate(FIRST, "--against=old.yaml")
    assert (result.exit_code, result.stdout) == (1, "")
    assert problem in result.stderr


def test_the_crds_of_a_cluster(sandbox):
    against = "--against=cluster", f"--kubeconfig={sandbox.kubeconfig}"
    assert "nothing was compared" in generate(FIRST, *against).stderr
    sandbox.kubectl("create", "-f", str(Path("crds.yaml").resolve()))
    assert generate(FIRST, *against).exit_code == 0
    for keywords, problem in (
        ("scope='Cluster'", "the scope changes from Namespaced to Cluster"),
        ("plural='rivettes'", "rivets.against.example.com: the CRD is dropped or renamed"),
    ):
        result = generate(FIRST, *against, keywords=keywords)
        assert (result.exit_code, problem in result.stderr) == (1, True)
    sandbox.kubectl("delete", "--wait=false", "crd/rivets.against.example.com")
