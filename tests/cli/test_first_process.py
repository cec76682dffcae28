"""SIGTERM before the operator runs, also where it is the first process, as in a container."""

import shutil
import subprocess
import sys

import pytest

from ctrlpy import Config, Manager
from ctrlpy.api.coordination_v1 import Lease

AS_FIRST = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
SIGNALLED = "import ctrlpy, os, signal; os.kill(os.getpid(), signal.SIGTERM); print('went on')"


def python(program, *wrapper):
    command = [*wrapper, sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout


@pytest.fixture(scope="module")
def as_first():
    if not shutil.which("unshare") or subprocess.run([*AS_FIRST, "true"]).returncode:
        pytest.skip("the test needs a PID namespace")
    return AS_FIRST


def test_the_first_process_ends_while_it_still_imports(as_first):
    assert python(SIGNALLED, *as_first) == (143, "")


def test_a_handler_of_the_program_stays(as_first):
    own = "import signal; signal.signal(signal.SIGTERM, lambda *_: print('own'))"
    assert python(f"{own}; {SIGNALLED}", *as_first) == (0, "own\nwent on\n")


def test_the_first_process_may_import_in_a_thread(as_first):
    program = "import concurrent.futures as f; f.ThreadPoolExecutor().submit(__import__, 'ctrlpy')"
    assert python(f"{program}.result()", *as_first) == (0, "")


def test_any_other_process_gets_no_handler():
    assert python(SIGNALLED) == (-15, "")


async def test_a_manager_that_is_stopped_as_it_starts_takes_no_lease(sandbox, client, namespace):
    manager = Manager(
        config=Config.load(kubeconfig=sandbox.kubeconfig),
        leader_elect=True,
        leader_election_id="early",
        leader_election_namespace=namespace,
    )
    manager.stop()
    await manager.run()
    assert await client.list(Lease, namespace=namespace) == []
