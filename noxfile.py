"""The project's checks. `make test` runs the default ones, in the environment that it made."""

import functools
import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

# Tests mostly wait for servers, so more workers than cores pay off. The order is conftest.py's.
_IN_PARALLEL = ("--numprocesses=4", "--dist=loadfile", "--no-loadscope-reorder")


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
def docs(session: nox.Session) -> None:
    """Build the manual and the reference into site/, and check their links."""
    session.run("python", "-m", "checks.manual")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile these again.
    session.run("python", "-m", "compileall", "-q", "ctrlpy", "controllers")
    session.run("pytest", *(session.posargs or ["-q", *_IN_PARALLEL]))


@nox.session(default=False)
def e2e(session: nox.Session) -> None:
    """Run tests/e2e on a real node, which needs root. Arguments after `--` go to pytest."""
    session.run("python", "-m", "compileall", "-q", "ctrlpy", "controllers", "checks")
    # After Ctrl-C, nox would kill a command long before it has taken its node down.
    patiently = functools.partial(session.run, interrupt_timeout=180)
    pytest = ["pytest", "--override-ini=testpaths=tests/e2e", *session.posargs]
    patiently("python", "-m", "checks.node", "run", *pytest)
    if not session.posargs:
        patiently("pytest", "tests/e2e/host")


@nox.session(default=False)
def peers(session: nox.Session) -> None:
    """Run the plugins beside real peers, which needs Go. Arguments after `--` go to pytest."""
    session.run("python", "-m", "compileall", "-q", "ctrlpy", "controllers", "checks")
    # Without upstream's files nearly every test is skipped, which must not count as a pass.
    pytest = ("pytest", "--no-skips")
    session.run(*pytest, "--override-ini=testpaths=tests/peers", *session.posargs)
    if not session.posargs:
        # Nothing can be downloaded or cached inside the rig.
        session.run("python", "-m", "checks.peers", "cluster-api")
        on_the_node = ("python", "-m", "checks.node", "run", *pytest, "tests/e2e/peers")
        session.run(*on_the_node, interrupt_timeout=180)
        scenarios = (*pytest, "-q", *_IN_PARALLEL)
        on_older_crds = (*scenarios, "-m=not needs_current_crds")
        # A test's parameters start with its flavour. Without the bracket, names would match too.
        session.run(
            *on_older_crds, "-k=[upstream", "tests/controllers", env={"CRD_FLAVOURS": "upstream"}
        )
        with_newer_crds = ("tests/controllers/providerlocal", "tests/controllers/etcd")
        session.run(*scenarios, "-k=[current", *with_newer_crds, env={"CRD_FLAVOURS": "current"})
        # Gardener v1.71 needs Kubernetes 1.27 or older, and conda-forge has no 1.26 or 1.27.
        oldest = {"CRD_FLAVOURS": "upstream", "CTRLPY_KUBERNETES_VERSION": "1.25"}
        session.run(*on_older_crds, "tests/controllers/providerlocal", env=oldest)


@nox.session(default=False)
def check(session: nox.Session) -> None:
    """Run `ctrlpy check` on known bugs, their twins and all that we ship. See CONTRIBUTING.md."""
    session.run("python", "-m", "compileall", "-q", "ctrlpy", "controllers")
    session.run("pytest", "--override-ini=testpaths=tests/check/whole", *session.posargs)


@nox.session(default=False)
def soak(session: nox.Session) -> None:
    """Run replicas for ten minutes under random faults. See `nox -s soak -- --help`."""
    session.run("python", "-m", "benchmarks.soak", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure ctrlpy beside controller-runtime and kopf. See `nox -s bench -- --help`."""
    session.run("python", "-m", "benchmarks.compare", *session.posargs)


@nox.session(default=False)
def fleet(session: nox.Session) -> None:
    """Measure an operator with 100 members, of which ten fall silent."""
    session.run("python", "-m", "benchmarks.fleet", *session.posargs)


@nox.session(default=False)
def installs(session: nox.Session) -> None:
    """Install from a wheel and from a git URL, outside the checkout, and use the result."""
    session.run("python", "-m", "checks.installs", *session.posargs)


@nox.session(default=False, venv_backend="venv", python="3.14")
def extremes(session: nox.Session) -> None:
    """Run the tests on the newest Python and the oldest Kubernetes that the README names."""
    session.install("--editable", ".[dev]")
    session.env["CTRLPY_KUBERNETES_VERSION"] = "1.31"
    tests(session)


@nox.session(default=False, venv_backend="venv")
def lowest(session: nox.Session) -> None:
    """Run the tests with the lowest declared version of each package that a user installs."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    declared = [each for group in (project["dependencies"], *extras) for each in group]
    # An upper bound may stay, since `aiohttp==3.13.4,<3.15` is a valid requirement.
    pins = [each.replace(">=", "==") for each in declared if ">=" in each]
    session.install("--editable", ".[dev]", *pins)
    tests(session)
