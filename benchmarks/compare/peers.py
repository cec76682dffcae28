"""The three frameworks: how each is installed, and the command that runs its operator."""

import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

WORKERS = 16
CHECKOUT = Path(__file__).parents[2]
_OPERATORS = Path(__file__).parent / "operators"


class BenchmarkError(Exception):
    """A run cannot go on, or its figures would be wrong."""


@dataclass(frozen=True, kw_only=True)
class Peer:
    name: str
    version: str
    widgets: Sequence[str]
    """The command of the Widget operator."""
    pods: Sequence[str]
    """The command that reads as many Pods as the variable EXPECTED_PODS says."""


def cache_directory() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CTRLPY_CACHE_DIR") or home / "ctrlpy").absolute() / "benchmarks"


def ctrlpy_command(module: str, *flags: str) -> list[str]:
    python = _ctrlpy_python()
    return [str(python), "-m", module, "--no-leader-elect", f"--concurrency={WORKERS}", *flags]


@functools.cache
def _ctrlpy_python() -> Path:
    # Development tools would add to the cost: structlog imports rich wherever it finds it.
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    python = _environment("ctrlpy", [*project["dependencies"], "uvloop"])
    # pip compiles what it installs, but ctrlpy itself is imported from the checkout.
    _run(python, "-m", "compileall", "-q", "ctrlpy", "controllers", "examples")
    return python


def _ctrlpy() -> Peer:
    versions = _versions(_ctrlpy_python())
    return Peer(
        name="ctrlpy",
        version=f"ctrlpy on Python {platform.python_version()} with uvloop {versions['uvloop']} "
        f"and pydantic {versions['pydantic']}",
        widgets=ctrlpy_command("examples.widget"),
        pods=ctrlpy_command("benchmarks.compare.operators.ctrlpy_pods"),
    )


@functools.cache
def _go() -> Peer | None:
    if not shutil.which("go"):
        print("Go is not installed, so controller-runtime is skipped.", file=sys.stderr)
        return None
    source, program = _OPERATORS / "go", cache_directory() / "controller-runtime"
    _run("go", "build", "-C", source, "-o", program, ".")
    built = _run("go", "version", "-m", program)
    go = re.findall(r": go(\S+)", built)[0]
    runtime = re.findall(r"sigs\.k8s\.io/controller-runtime\sv(\S+)", built)[0]
    command = [str(program), f"--concurrency={WORKERS}"]
    version = f"controller-runtime {runtime} on Go {go}"
    return Peer(name="go", version=version, widgets=command, pods=command)


def _tuned_go() -> Peer | None:
    if not (plain := _go()):
        return None
    command = [*plain.widgets, "--tuned"]
    return Peer(name="go-tuned", version=plain.version, widgets=command, pods=command)


def _kopf() -> Peer:
    python = _environment("kopf", ["kopf[uvloop]==1.45.2", "kubernetes-asyncio==37.3.0"])
    versions = _versions(python)
    flags = ["--standalone", "--all-namespaces", "--quiet"]
    command = [str(python), "-m", "kopf", "run", *flags, str(_OPERATORS / "kopf_operator.py")]
    version = f"kopf {versions['kopf']} on the same Python with uvloop {versions['uvloop']}"
    return Peer(name="kopf", version=version, widgets=command, pods=command)


INSTALLERS: Mapping[str, Callable[[], Peer | None]] = {
    "ctrlpy": _ctrlpy,
    "go": _go,
    "go-tuned": _tuned_go,
    "kopf": _kopf,
}


def _environment(name: str, requirements: Sequence[str]) -> Path:
    """The Python of a cached virtual environment that holds these requirements and no more."""
    identity = hashlib.sha256(repr((requirements, sys.version)).encode()).hexdigest()[:12]
    folder = cache_directory() / f"{name}-{identity}"
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        _run(sys.executable, "-m", "venv", "--clear", folder)
        _run(python, "-m", "pip", "install", *requirements)
        installed.touch()
    return python


def _versions(python: Path) -> dict[str, str]:
    found = python.parents[1].glob("lib/*/site-packages/*.dist-info")
    return {name: version for name, _, version in (each.stem.partition("-") for each in found)}


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=CHECKOUT)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
