import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ctrlpy.sandbox import Sandbox, SandboxError
from ctrlpy.sandbox.processes import Processes
from ctrlpy.testing import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

OPERATOR = """
import signal, sys, threading
from ctrlpy.sandbox import Sandbox

signal.signal(signal.SIGINT, signal.default_int_handler)
sandbox = Sandbox(controller_manager=True)
starter = threading.Thread(target=sandbox.start)
starter.start()
starter.join()
try:
    print(sandbox.directory, flush=True)
    sys.stdin.read()
except KeyboardInterrupt:
    print(sandbox.create_namespace(), flush=True)
    sys.stdin.read()
"""


def servers_in(directory):
    """The processes that run in a folder, even a removed one, by name."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "cwd").startswith(str(directory)):
                found[Path(os.readlink(process / "exe")).name] = process
    return found


def listeners(process):
    """The addresses on which a process listens for TCP, as /proc writes them."""
    sockets = set()
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    tables = [table for name in ("tcp", "tcp6") if (table := process / "net" / name).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [r[1].partition(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets]


async def test_the_servers_keep_to_loopback_outlive_ctrl_c_and_go_with_a_killed_parent():
    with subprocess.Popen(  # noqa: ASYNC220
        [sys.executable, "-c", OPERATOR],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        directory = Path(parent.stdout.readline().strip())
        assert {name: listeners(process) for name, process in servers_in(directory).items()} == {
            "etcd": [],
            "kube-apiserver": ["0100007F"],
            "kube-controller-manager": [],
        }
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline().startswith("test-")
        assert len(servers_in(directory)) == 3
        parent.kill()
    await eventually(lambda: not servers_in(directory) and not directory.exists())


def test_a_failed_start_shows_the_log_and_leaves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(SandboxError, match=r"(?s)kube-apiserver exited.*unknown flag: --nonsense"):
        Sandbox(api_server_args=["--nonsense"]).start()
    assert not servers_in(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_server_that_never_gets_ready_is_stopped_and_reported(monkeypatch):
    monkeypatch.setattr("ctrlpy.sandbox.processes.START_TIMEOUT", 0)
    with contextlib.closing(Processes()) as processes:
        with pytest.raises(SandboxError, match="sleeper was not ready"):
            processes.start("sleeper", ["/bin/sleep", "600"], ready=lambda: False)
        assert not servers_in(processes.directory)


async def test_closing_cleans_up_after_a_supervisor_that_was_killed():
    with contextlib.closing(Processes()) as processes:
        processes.start("sleeper", ["/bin/sleep", "600"], ready=lambda: True)
        (sleeper,) = servers_in(processes.directory).values()
        os.kill(os.getpgid(int(sleeper.name)), signal.SIGKILL)
        with pytest.raises(SandboxError, match="has ended"):
            await eventually(lambda: not processes.running("sleeper"))
    await eventually(lambda: not servers_in(processes.directory))
    assert not processes.directory.exists()
