"""Fixtures for tests on a real node. CONTRIBUTING.md says how to run them."""

import contextlib
from pathlib import Path

import pytest

from checks.node import settings
from checks.node.commands import RigError, last_lines
from checks.node.rig import Rig
from tests.e2e.images import Images
from tests.e2e.programs import Program

# The tests in host start rigs of their own, which cannot be done inside a rig. Those in peers
# belong to `nox -s peers`.
collect_ignore = ["host", "peers"]


def pytest_addoption(parser):
    parser.addoption(
        "--build-image",
        metavar="COMMAND",
        help="A shell command that builds the folder $FOLDER and gives the cluster the image $NAME",
    )


def pytest_itemcollected(item):
    # A test may be the first to build an image, which takes minutes on a busy machine.
    if "images" in item.fixturenames and not item.get_closest_marker("timeout"):
        item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session", autouse=True)
def kubeconfig(pytestconfig):
    """The path of the admin's kubeconfig."""
    if not (path := pytestconfig.getoption("ctrlpy_kubeconfig")):
        pytest.exit("these tests need a node: run `nox -s e2e`, or give --ctrlpy-kubeconfig", 4)
    return pytestconfig.invocation_params.dir / Path(path).expanduser()


@pytest.fixture(scope="session")
def kubectl(kubeconfig):
    """`kubectl("get", "pods")` returns what it prints."""
    return Program("kubectl", f"--kubeconfig={kubeconfig}")


@pytest.fixture(scope="session")
def helm(kubeconfig):
    """`helm("list")` returns what it prints."""
    return Program("helm", f"--kubeconfig={kubeconfig}")


@pytest.fixture(scope="session")
def rig():
    """The rig in which the test runs. On another cluster, the test is skipped."""
    return Rig.around() or pytest.skip("the test needs the project's own node")


@pytest.fixture(scope="session")
def images(pytestconfig):
    """Builds images for the cluster."""
    return Images(Rig.around(), pytestconfig.getoption("build_image", None))


@pytest.fixture
def no_network_plugin(rig, kubectl):
    """Takes the node's network plugin away for the test, so that the node is not Ready."""
    settings.set_network_plugin(rig, False)
    try:
        kubectl("wait", "--for=condition=Ready=false", "--timeout=90s", "node", "--all")
        yield
    finally:
        settings.set_network_plugin(rig, True)
        kubectl("wait", "--for=condition=Ready", "--timeout=90s", "node", "--all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add the cluster's Pods and warnings to a failure, before the fixtures remove them."""
    report = yield
    if report.failed and call.when == "call" and (path := item.funcargs.get("kubeconfig")):
        kubectl = Program("kubectl", f"--kubeconfig={path}")
        for query in (["pods"], ["events", "--field-selector=type=Warning"]):
            with contextlib.suppress(RigError):
                found = kubectl("get", *query, "--all-namespaces", "--request-timeout=10s")
                report.sections.append((f"The cluster's {query[0]}", last_lines(found)))
    return report
