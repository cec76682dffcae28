"""The manual's page says what the checker really does."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pages import ROOT, blocks, write_files

PAGE = ROOT / "docs/check.md"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(PAGE, tmp_path)
    for name in ("widget.py", "port_ledger.py"):
        shutil.copy(ROOT / "examples" / name, name)
    shutil.copy(Path(__file__).parent / "steps/port_ledger-1.yaml", "claims.yaml")


def run(*args):
    return subprocess.run([sys.executable, "-m", *args], capture_output=True, text=True)


def test_the_bug_has_that_finding_and_that_fix():
    shown = {language: text for language, _, text in blocks(PAGE)}
    checked = run("ctrlpy", "check", "login.py", "widget.yaml")
    assert checked.returncode == 1
    assert checked.stdout.startswith(shown["text"])
    assert "3 findings in" in checked.stdout

    old, new = (line[1:] for line in shown["diff"].splitlines())
    Path("login.py").write_text(Path("login.py").read_text().replace(old, new))
    checked = run("ctrlpy", "check", "login.py", "widget.yaml")
    assert checked.returncode == 0, checked.stdout


def test_the_test_with_a_database_passes():
    assert "1 passed" in run("pytest", "test_ledger.py").stdout
