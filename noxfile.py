"""The project's checks. `make test` runs the default ones, in the environment that it made."""

import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with mypy in strict mode."""
    session.run("mypy")


@nox.session
def layers(session: nox.Session) -> None:
    """Check that imports only go down the layers."""
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    # Tests mostly wait for servers, so more workers than cores pay off.
    session.run("pytest", *(session.posargs or ["-q", "--numprocesses=4", "--dist=loadfile"]))


@nox.session(default=False)
def soak(session: nox.Session) -> None:
    """Run replicas for ten minutes under random faults. See `nox -s soak -- --help`."""
    session.run("python", "-m", "benchmarks.soak", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure ctrlpy beside controller-runtime and kopf. See `nox -s bench -- --help`."""
    session.run("python", "-m", "benchmarks.compare", *session.posargs)
