"""What shows only once the sandbox runs, and makes the command exit with 2."""

import pytest
from click.testing import CliRunner

from ctrlpy.cli.commands import main
from tests.check.scenarios import HERE
from tests.pages import ROOT

WIDGET = (ROOT / "examples/widget.py").read_text()
STEP = (HERE / "whole/steps/widget-1.yaml").read_text()
HUB = (ROOT / "examples/fleet.py").read_text()
BROADCAST = (HERE / "whole/steps/fleet-1.yaml").read_text()
BAD_MEMBER = """---
apiVersion: v1
kind: Secret
metadata: {name: edge, labels: {example.com/member: "true"}}
stringData: {kubeconfig: "{}"}
"""
NO_DATABASE = """\
    @__import__("contextlib").asynccontextmanager
    async def lifespan(self):
        raise OSError("no database")
        yield

    def setup("""


@pytest.mark.parametrize(
    ("program", "step", "args", "message"),
    [
        ("import unheard_of", STEP, [], "line 1: ModuleNotFoundError"),
        ("print()", STEP, [], "never calls ctrlpy.main"),
        ("import sys; sys.exit('no licence')", STEP, [], "no licence"),
        (WIDGET.replace("    def setup(", NO_DATABASE), STEP, [], "no database"),
        (WIDGET, STEP, ["--", "--colour"], "No such option"),
        (WIDGET, STEP, ["--", "--context=prod"], "takes no --context"),
        (WIDGET, STEP, ["--waive=Configmaps"], "did you mean ConfigMap?"),
        (WIDGET, STEP, ["--replay=crash:1:create-pods:1"], "could not be replayed"),
        (WIDGET, STEP.replace("{data:", "{date:"), [], ".spec.date"),
        (WIDGET, STEP.replace("Widget", "Wodget"), [], "does not serve Wodget"),
        (WIDGET, "{apiVersion: v1, kind: Secret, metadata: {name: a}}", [], "hold nothing that"),
        (WIDGET, STEP, ["--", "--member-secrets=fleet"], "runs in every member"),
        (HUB, BROADCAST, [], "no member to act on: put the kubeconfig"),
        (HUB, BROADCAST + BAD_MEMBER, [], "no member to act on: member edge"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_it_says_why_it_cannot_check(program, step, args, message, tmp_path):
    (target := tmp_path / "program.py").write_text(program)
    (file := tmp_path / "step.yaml").write_text(step)
    result = CliRunner().invoke(main, ["check", str(target), str(file), *args])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "check/checker.py" not in result.stderr
