"""Runs programs and waits for conditions, with errors that say what failed."""

import contextlib
import fcntl
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path


class RigError(Exception):
    """The rig cannot do what was asked. The message is for the developer who asked."""


def run(
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    input: str = "",
) -> str:
    """Return what the command prints. If it fails, raise with the end of its output."""
    done = subprocess.run(
        command, cwd=cwd, env=env, input=input, capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        line = shlex.join(map(str, command))
        output = last_lines(done.stdout + done.stderr)
        raise RigError(f"{line} failed with status {done.returncode}:\n{output}")
    return done.stdout


def succeeds(*command: str | Path) -> bool:
    """Whether the command ends with status 0. Its output is dropped."""
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def wait_until(condition: Callable[[], object], what: str, *, timeout: float = 180) -> None:
    """Ask `condition` until it holds. `what` completes the words "waiting for"."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise RigError(f"gave up waiting for {what} after {timeout:g} s")
        time.sleep(0.25)


def last_lines(text: str) -> str:
    """The end of a log, which is where programs say why they gave up."""
    return "\n".join(text.splitlines()[-30:])


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for other processes to release the lock file, and hold it during the block."""
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
