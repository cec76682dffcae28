"""Two real checks, and the refusals that need no sandbox. `whole` has all the others."""

import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ctrlpy.cli.commands import main
from ctrlpy.testing import check_operator
from tests.check.scenarios import BUGS, HERE, arguments, outside_of


def test_the_command_finds_a_password_that_only_the_process_knew():
    line = ["operators/password_in_memory.py", "steps/1.yaml"]
    command = [sys.executable, "-m", "ctrlpy", "check", *line]
    flags = ["--", "--controllers", "buggy"]
    done = subprocess.run([*command, *flags], cwd=HERE, capture_output=True, text=True)
    assert done.stdout.splitlines()[:-1] == [
        "Restart: the operator was restarted after step 1 (steps/1.yaml) had settled.",
        "  Afterwards:",
        "    Secret default/shop: data.password has changed",
        f"  Replay: ctrlpy check {shlex.join([*line, '--replay', 'restart:1', *flags])}",
        "",
    ], done.stderr
    assert "1 finding in 7 cases" in done.stdout
    assert "calls to other systems are real" in done.stderr
    assert done.returncode == 1


async def test_a_replayed_crash_shows_in_the_outside_state(tmp_path, monkeypatch):
    options = {"flags": ["--controllers=buggy"], "replay": "crash:1:before:patch-apps-status:1"}
    outside = outside_of("account_row", tmp_path, monkeypatch)
    with pytest.raises(AssertionError) as raised:
        check_operator(*arguments("account_row")[:2], outside=outside, **options)
    assert "died just before this write" in str(raised.value)
    assert "operators/account_row.py:" in str(raised.value)
    assert BUGS["account_row"][1] in str(raised.value)
    assert f"add replay='{options['replay']}'" in str(raised.value)


APP = (HERE / "steps/1.yaml").read_text()


@pytest.mark.parametrize(
    ("step", "args", "message"),
    [
        (APP, ["absent.yaml"], "absent.yaml: cannot be read"),
        ("# Nothing yet.\n", [], "holds no objects"),
        ("a: [", [], "step.yaml"),
        (APP.replace("{name:", "{generateName:"), [], "name"),
        (f"{APP}---\n{APP}", [], "twice; make each version a step of its own"),
        (APP, ["--waive=drift,crash"], "cannot be read"),
        (APP, ["--replay=restart:2"], "needs other steps"),
        (APP, ["--budget=0"], "above zero"),
        (APP, ["--timeout=nan"], "above zero"),
        (APP, ["--namespace=a"], "own flags go after `--`"),
    ],
)
def test_what_cannot_be_checked_exits_with_2(step, args, message, tmp_path):
    (file := tmp_path / "step.yaml").write_text(step)
    result = CliRunner().invoke(main, ["check", arguments("half_made")[0], str(file), *args])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_an_ordinary_operator_does_not_import_the_checker():
    program = "import sys, ctrlpy.cli.operator; assert 'ctrlpy.check' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
