"""Secret options, and options that only the running operator needs."""

import pytest
import yaml
from pydantic import SecretStr

from ctrlpy import Options, Plugin
from ctrlpy.cli import operator as command_line
from tests.codegen.operators import generate, objects_in, operator, pod_of, variables_of

PLUGIN = """
class Wanted(Options):
    value: {kind}

class Using(Plugin[Wanted]):
    name = "using"

    def setup(self, manager):
        value = self.options.value
        {use}
"""


def deploy(program, *args, **expected):
    return generate("deploy", program, "--image=store:1", *args, **expected)


def from_secret(key, *, optional):
    return {"name": "store-operator-options", "key": key, "optional": optional}


def test_what_is_secret_or_left_out_comes_from_a_secret(tmp_path):
    result = deploy(operator(tmp_path, "Store()"))
    variables = variables_of(objects_in(result.stdout))
    assert {name: value for name, value in variables.items() if "STORE" in name} == {
        "CTRLPY_STORE_PASSWORD": from_secret("store-password", optional=False),
        "CTRLPY_STORE_TOKEN": from_secret("store-token", optional=True),
        "CTRLPY_STORE_REGION": from_secret("store-region", optional=False),
    }
    assert "kubectl create secret generic store-operator-options" in result.stderr
    assert "--from-file=store-password=FILE --from-file=store-region=FILE" in result.stderr
    assert "depots.generate.example.com" in generate("crds", tmp_path / "program.py").stdout


@pytest.mark.parametrize(
    "given", [["--store-password=hunter2"], ["--store-password", "hunter2"], ["--pw", "hunter2"]]
)
def test_a_secret_that_is_given_is_written_nowhere(tmp_path, given):
    program, others = operator(tmp_path, "Store()"), ["--store-verbose", "--store-region", "north"]
    flags = [others[0], *given, *others[1:], "--store-token=hunter3"]
    result = deploy(program, *flags)
    generate("helm", program, "-o", tmp_path / "chart", *flags)
    chart = [file.read_text() for file in (tmp_path / "chart").rglob("*.*")]
    assert "north" in "".join(chart)
    assert "hunter" not in "".join([result.output, *chart])
    objects = objects_in(result.stdout)
    assert pod_of(objects)["containers"][0]["args"] == others
    assert variables_of(objects)["CTRLPY_STORE_TOKEN"] == from_secret("store-token", optional=False)
    assert "CTRLPY_STORE_REGION" not in variables_of(objects)


def test_a_plugin_that_does_not_run_gets_no_variable_and_leaks_no_secret(tmp_path):
    program = operator(tmp_path, "ArchiveReconciler(), Store()")
    result = deploy(program, "--controllers=archive", "--pw=hunter2")
    assert "hunter" not in result.output
    assert "STORE" not in result.output


def test_the_operators_own_options_are_treated_alike(tmp_path):
    program = operator(tmp_path, "DepotReconciler(), options=StoreOptions")
    result = deploy(program, "--name=store-operator", "--token", "hunter2", "--size=2")
    objects = objects_in(result.stdout)
    assert pod_of(objects)["containers"][0]["args"] == ["--size=2"]
    for key in ("password", "token", "region"):
        assert variables_of(objects)[f"CTRLPY_{key.upper()}"] == from_secret(key, optional=False)
    generate("helm", program, "--token=hunter2", "--size=2", "-o", tmp_path / "chart")
    values = (tmp_path / "chart/values.yaml").read_text()
    assert yaml.safe_load(values)["options"]["size"] == "2"
    assert "hunter" not in values + result.output


def test_the_options_that_are_given_are_still_checked(tmp_path):
    result = deploy(operator(tmp_path, "Store()"), "--store-size=0", fails=True)
    assert result.stderr.splitlines()[-1] == "Error: --store-size: Input should be greater than 0"


@pytest.mark.parametrize(
    ("kind", "use", "needed"),
    [
        ("int", "self.kept = [value]", False),
        ("Path", "self.kept = value / 'file'", False),
        ("list[SecretStr]", "self.kept = value", False),
        ("int", "range(value)", True),
        ("bool", "value and manager.needs(Secret, 'get')", True),
        ("str", "manager.needs(Secret, 'get', names=[value])", True),
        ("SecretStr", "manager.needs(Secret, 'get', names=[value.get_secret_value()])", True),
    ],
)
def test_a_value_is_asked_for_only_if_setup_makes_something_of_it(tmp_path, kind, use, needed):
    program = operator(tmp_path, "Using()", PLUGIN.format(kind=kind, use=use))
    result = deploy(program, fails=needed)
    assert ("uses the value of --using-value" in result.stderr) == needed
    assert ("CTRLPY_USING_VALUE" in result.stdout) != needed


def test_the_operator_reads_the_variable_that_the_pod_is_given(tmp_path, monkeypatch):
    class Login(Options):
        password: SecretStr

    class Store(Plugin[Login]):
        name = "store"

    for name in variables_of(objects_in(deploy(operator(tmp_path, "Store()")).stdout)):
        monkeypatch.setenv(name, "hunter2")
    store = Store()
    command_line.resolve([store], **command_line.command([store]).make_context(None, []).params)
    assert store.options.password.get_secret_value() == "hunter2"
