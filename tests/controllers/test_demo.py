import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Stored objects carry this finalizer, under the name that the upstream project gave it.
UPSTREAM_FINALIZER = '"nested.controlplane.cluster.x-k8s.io": prefer a domain-qualified'


def test_the_demo_settles_every_sample_and_warns_of_nothing_in_our_code():
    (arguments,) = re.findall(r"python (-m controllers\.main .*)", (ROOT / "Makefile").read_text())
    command = [sys.executable, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    logged = re.findall(r"^\S+ \[(\w+) *\] (.*)", result.stderr, re.MULTILINE)
    assert any(text.startswith("manager started") for _, text in logged), result.stderr
    # A busy machine can hold up the event loop of any program.
    excused = UPSTREAM_FINALIZER, "[ctrlpy.manager.loop_monitor]"
    warnings = [text for level, text in logged if level != "info"]
    assert [text for text in warnings if not any(each in text for each in excused)] == []
    rows = [re.split(r"\s{3,}", line) for line in result.stdout.splitlines()]
    states = {(controller, name): state for controller, _, name, state in rows}
    assert states["clusterset", "production"] == "Picked 1 of 3: fleet/berlin"
    settled = {"etcd": "Ready", "nestedcontrolplane": "Ready", "antreainstall": "Available"}
    settled["nestedcluster"] = "Ready"
    for controller, word in (
        settled | dict.fromkeys(["worker", "controlplane"], "Create succeeded")
    ).items():
        found = [state for (each, _), state in states.items() if each == controller]
        assert found
        assert all(state.startswith(word) for state in found), result.stdout
