"""What an operator's objects are called stays the same from one release of it to the next."""

import shutil
from pathlib import Path

import pytest

from ctrlpy.cli import operator as command_line
from ctrlpy.cli.offline import describe_offline, offline_config
from tests.codegen.operators import generate, objects_in, operator, variables_of
from tests.codegen.test_deploy import CrateReconciler, NailCheck

PARTS = "DepotReconciler(), DepotCheck(), DepotConversion()"
REORDERED = "ArchiveReconciler(), DepotConversion(), DepotCheck(), DepotReconciler()"
FIRST_RELEASE = Path(__file__).with_name("first_release_deploy.yaml")
"""What ctrlpy's first release generated for PARTS with `--name pg`, less the CRD."""


def names_in(text):
    """Those of the objects, and of the Lease and the Secrets, which the operator makes itself."""
    objects = objects_in(text)
    [role] = (obj for (kind, _), obj in objects.items() if kind == "Role")
    made = {
        (rule["resources"][0], name)
        for rule in role["rules"]
        for name in rule.get("resourceNames", ())
    }
    assert {resource for resource, _ in made} == {"leases", "secrets"}
    return made | {key for key in objects if key[0] != "CustomResourceDefinition"}


def deploy(folder, parts, *args):
    return generate("deploy", operator(folder, parts), "--image=depot:1", *args)


def test_with_a_name_the_order_of_the_parts_does_not_matter(tmp_path):
    before, after = (deploy(tmp_path, parts, "--name=pg").stdout for parts in (PARTS, REORDERED))
    assert names_in(before) == names_in(after)
    assert {("Service", "pg"), ("leases", "pg-leader-election")} < names_in(after)
    [crd] = objects_in(generate("crds", operator(tmp_path, PARTS), "--name=pg").stdout).values()
    assert crd == objects_in(before)["CustomResourceDefinition", crd["metadata"]["name"]]


def test_without_a_name_the_output_file_keeps_them(tmp_path):
    file = tmp_path / "deploy.yaml"
    deploy(tmp_path, PARTS, "-o", file)
    before = names_in(file.read_text())
    assert {("Deployment", "depot-operator"), ("leases", "depot-leader-election")} < before
    assert deploy(tmp_path, REORDERED, "-o", file).stderr == ""
    assert names_in(file.read_text()) == before
    deploy(tmp_path, REORDERED, "-o", file, "--check")
    assert names_in(deploy(tmp_path, PARTS, "--name=depot-operator").stdout) == before


def test_a_file_of_crds_keeps_the_address_of_its_conversion(tmp_path):
    file, key = tmp_path / "crds.yaml", ("CustomResourceDefinition", "depots.generate.example.com")
    generate("crds", operator(tmp_path, PARTS), "-o", file)
    before = objects_in(file.read_text())[key]["spec"]["conversion"]
    generate("crds", operator(tmp_path, REORDERED), "-o", file)
    assert objects_in(file.read_text())[key]["spec"]["conversion"] == before


@pytest.mark.parametrize("name", [["--name=pg"], []])
def test_the_names_of_the_first_release_are_kept(tmp_path, name):
    file = shutil.copy(FIRST_RELEASE, tmp_path / "deploy.yaml")
    for parts in (REORDERED, PARTS):
        assert deploy(tmp_path, parts, *name, "-o", file).stderr == ""
        assert names_in(file.read_text()) == names_in(FIRST_RELEASE.read_text())
        assert variables_of(objects_in(file.read_text())) == {
            "CTRLPY_LEADER_ELECTION_ID": "depot-leader-election",
            "CTRLPY_WEBHOOK_NAME": "depot",
        }


def test_with_no_file_to_read_a_note_gives_the_flags_that_keep_them(tmp_path):
    note = deploy(tmp_path, PARTS, "--name=pg").stderr
    flags = note.partition("add ")[2].partition(",")[0].split()
    again = deploy(tmp_path, PARTS, "--name=pg", *flags)
    assert (names_in(again.stdout), again.stderr) == (names_in(FIRST_RELEASE.read_text()), "")


def test_another_name_is_another_operator(tmp_path):
    file = shutil.copy(FIRST_RELEASE, tmp_path / "deploy.yaml")
    deploy(tmp_path, PARTS, "--name=second", "-o", file)
    assert not names_in(file.read_text()) & names_in(FIRST_RELEASE.read_text())


def test_a_plugins_name_for_its_webhooks_stands():
    flags = ["--controllers=provider-local", "--image=local:1", "--name=mine"]
    objects = objects_in(generate("deploy", "controllers.main", *flags).stdout)
    assert variables_of(objects)["CTRLPY_WEBHOOK_NAME"] == "gardener-extension-provider-local"


def test_the_operator_takes_its_names_from_the_pods_variables(tmp_path, monkeypatch):
    for name, value in variables_of(
        objects_in(deploy(tmp_path, PARTS, "--name=pg").stdout)
    ).items():
        monkeypatch.setenv(name, value)
    parts = [CrateReconciler(), NailCheck()]
    values = command_line.command(parts).make_context(None, []).params
    options = command_line.resolve(parts, **values)[1].manager_options()
    spec = describe_offline(parts, offline_config(in_cluster=True), **options)
    assert (spec.lease.name, spec.webhooks.settings.service) == ("pg-leader-election", "pg")
