import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_demo_settles_every_sample():
    (arguments,) = re.findall(r"python (-m controllers\.main .*)", (ROOT / "Makefile").read_text())
    command = [sys.executable, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [re.split(r"\s{3,}", line) for line in result.stdout.splitlines()]
    states = {(kind, name): state for _, kind, name, state in rows}
    assert states["ClusterSet", "production"] == "Picked 1 of 3: fleet/berlin"
    settled = {"Etcd": "Ready", "NestedControlPlane": "Ready", "AntreaInstall": "Available"}
    for kind, word in (
        settled | dict.fromkeys(["Worker", "ControlPlane"], "Create succeeded")
    ).items():
        found = [state for (each, _), state in states.items() if each == kind]
        assert found
        assert all(state.startswith(word) for state in found), result.stdout
