"""A process that has imported ctrlpy, and forks a new one for each start of the operator.

It never imports the user's code, so nothing of one start is in the next. The exception is the
order of sets, which a fork inherits. So there are several servers, each with another hash seed.
"""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

from ctrlpy.check.errors import CheckError

_PROGRAM = "ctrlpy.cli.commands.checked"


class ForkServer:
    """The checker's end. When that closes, also by a kill, the server ends all its forks."""

    def __init__(self, hash_seed: int, log: Path) -> None:
        self._log = log
        self._control, theirs = _pair()
        environment = {
            "PYTHONHASHSEED": str(hash_seed),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONUNBUFFERED": "1",
        }
        with theirs, log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _PROGRAM, str(theirs.fileno())],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def fork(self) -> tuple[int, Connection]:
        """A new process, and the line to it."""
        ours, theirs = _pair()
        with theirs:
            return self._ask(0, theirs), ours

    def kill(self, pid: int) -> None:
        """Kill a fork with all that it has started, and wait until it is gone."""
        self._ask(pid)

    def close(self) -> None:
        self._control.close()
        self._process.wait()

    def _ask(self, pid: int, line: Connection | None = None) -> int:
        try:
            self._control.send(pid)
            if line:
                send_handle(self._control, line.fileno(), self._process.pid)
            return int(self._control.recv())
        except (EOFError, OSError):
            output = self._log.read_text(errors="replace").strip()
            raise CheckError(f"the process that starts the operator has ended. {output}") from None


def serve(control: Connection, run: Callable[[Connection], object]) -> None:
    """The server's end. Each fork calls `run` with its line to the checker."""
    gc.freeze()
    forks: set[int] = set()
    try:
        while True:
            pid: int = control.recv()
            if not pid:
                with Connection(recv_handle(control)) as line:
                    if not (pid := os.fork()):
                        _become_fork(control, line, run)
                os.setpgid(pid, pid)
                forks.add(pid)
            else:
                forks.remove(pid)
                _kill(pid)
            control.send(pid)
    except (EOFError, ConnectionError):
        for pid in forks:
            _kill(pid)


def _become_fork(
    control: Connection, line: Connection, run: Callable[[Connection], object]
) -> None:
    try:
        control.close()
        os.set_inheritable(line.fileno(), False)
        run(line)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _pair() -> tuple[Connection, Connection]:
    first, second = socket.socketpair()
    return Connection(first.detach()), Connection(second.detach())
