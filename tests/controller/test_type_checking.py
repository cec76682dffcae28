"""mypy finds the mistakes that are marked below, and no others."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
from typing import Final

from ctrlpy import Builder, Manager, Reconciler
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.webhook import WebhookBuilder

READ: Final = ("get", "list")

def rights(builder: Builder, manager: Manager, hook: WebhookBuilder, verbs: list[str]) -> None:
    builder.needs(Secret, "get", "apply", namespace="a")
    builder.needs(Secret, *READ)
    builder.needs(Secret, *verbs)
    manager.needs(Secret, "get", *verbs, names=["a"])
    builder.needs(Secret, "get", "lsit")  # wrong
    manager.needs(Secret, "gte")  # wrong
    hook.needs(Secret, "Get")  # wrong

class Typed(Reconciler[ConfigMap]):
    def setup(self, builder: Builder[ConfigMap]) -> None:
        builder.references(Secret, lambda config: [config.data.get("secret")])
        builder.references([Secret], lambda config: [config.name], where=lambda s: bool(s.type))
        builder.references(Secret, lambda config: [config.date["secret"]])  # wrong
        builder.index(ConfigMap, lambda config: config.data)
        builder.index(ConfigMap, lambda config: config.date)  # wrong

class Untyped(Reconciler[ConfigMap]):
    def setup(self, builder: Builder) -> None:
        builder.references(Secret, lambda config: [config.anything])
"""


def test_mypy_finds_misspelt_verbs_and_attributes(tmp_path):
    (file := tmp_path / "sample.py").write_text(PROGRAM)
    # From the project's folder, mypy has the project's settings and reuses its cache.
    command = [sys.executable, "-m", "mypy", file]
    output = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    found = {int(line) for line in re.findall(r"sample\.py:(\d+): error", output)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, output
