import asyncio
import gc

import pytest
from hypothesis import HealthCheck, settings

from tests.widgets import Gadget, install

# They need a node, Go or an hour, so they run only when named, as their nox sessions do.
collect_ignore = ["e2e", "peers", "check/whole"]

# These start first, the slowest at the top, so that no worker is left alone with one at the end.
SLOW = (
    "tests/controllers/nestedcontrolplane/test_scenarios.py",
    "tests/controllers/antreainstall/test_scenarios.py",
    "tests/faults/test_process.py",
    "tests/controllers/etcd/test_scenarios.py",
    "tests/controllers/nestedcontrolplane/test_kills.py",
    "tests/surface/test_upgrade.py",
    "tests/controllers/providerlocal/",
    "tests/check/test_checker.py",
    "tests/codegen/",
    "tests/cli/",
    "tests/manager/sharding/",
    "tests/controllers/",
    "tests/faults/",
    "tests/controller/",
    "tests/manager/",
    "tests/webhook/",
    "tests/fleet/",
    "tests/examples/test_fleet.py",
    "tests/sandbox/",
    "tests/surface/",
    "tests/cache/",
    "tests/client/",
)
# These files share their sandboxes, so one worker gets them all.
SHARING = "tests/controllers/providerlocal/parts/"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the tests that would be skipped")


def pytest_configure():
    # Or pytest-asyncio 1.1 makes a loop for this thread, which `asyncio.run` later drops unclosed.
    asyncio.set_event_loop(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def rank(item):
        return next((n for n, path in enumerate(SLOW) if item.nodeid.startswith(path)), len(SLOW))

    if hasattr(config, "workerinput"):
        items.sort(key=rank)


def pytest_collection_finish():
    # The modules and tests live to the end, and every full collection would walk them again.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return SHARING if nodeid.startswith(SHARING) else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.fixture
async def gadgets(client):
    await install(client, Gadget)
