"""`ctrlpy run --reload`: owns the sandbox, and runs the operator as a child process.

The child has its own process group, so that Ctrl-C reaches it only once. It stops when its standard
input closes, which also happens if this process is killed.
"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import click

from ctrlpy.cli import signals
from ctrlpy.cli.commands.target import Program
from ctrlpy.sandbox import Sandbox, SandboxError

_SUFFIXES = (".py", ".j2")
_SKIPPED = ("__pycache__", "node_modules", "site-packages")
_POLL_SECONDS = 0.2
_WRONG_USAGE = 2

Stamps = dict[str, tuple[int, int]]


def supervise(target: Program, flags: Sequence[str]) -> NoReturn:
    if os.name != "posix":
        raise click.ClickException("--reload needs Linux or macOS; on Windows, use WSL.")
    folder = target.source_folder()
    lender = _Lender()
    try:
        with signals.interrupting(), contextlib.closing(lender):
            first = True
            while True:
                stamps = _stamps(folder)
                with contextlib.closing(_Child(target, flags)) as child:
                    while _stamps(folder) == stamps and child.process.poll() is None:
                        child.serve(lender)
                    code = child.process.poll()
                # No edit mends a command line that never worked.
                if first and code == _WRONG_USAGE:
                    sys.exit(code)
                first = False
                if code is not None:
                    click.echo(f"The operator exited with {code}. Waiting for an edit.", err=True)
                click.echo(f"{_wait_for_edit(folder, stamps)} changed. Restarting.", err=True)
    except KeyboardInterrupt:
        sys.exit(0)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None


class _Lender:
    """Starts the parts of one sandbox when a child first asks for them."""

    def __init__(self) -> None:
        self._sandbox = Sandbox()
        self._started: set[str] = set()

    def start(self, part: str) -> tuple[Path, str, str]:
        sandbox = self._sandbox
        if part not in self._started:
            {"servers": sandbox.start, "controllers": sandbox.start_controller_manager}[part]()
            self._started.add(part)
        return sandbox.directory, sandbox.url, sandbox.kubectl_command

    def close(self) -> None:
        self._sandbox.stop()


class _Child:
    """One run of the operator, in a process of its own."""

    def __init__(self, target: Program, flags: Sequence[str]) -> None:
        self._line, theirs = multiprocessing.Pipe()
        # Cached bytecode (-B) goes by whole seconds and size, and so can hide a quick edit.
        python = [sys.executable, "-B", "-P", "-m", "ctrlpy.cli.commands.reloaded"]
        with theirs:
            self.process = subprocess.Popen(
                [*python, str(theirs.fileno()), target.text, *flags],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def serve(self, lender: _Lender) -> None:
        try:
            if self._line.poll(_POLL_SECONDS):
                self._line.send(lender.start(self._line.recv()))
        except (EOFError, ConnectionError):
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.close()
            # A child that is waiting for an answer would never end.
            self._line.close()
            self.process.wait()
        finally:
            self.process.kill()
            self.process.wait()


def _wait_for_edit(folder: Path, before: Stamps) -> str:
    """The first changed file, once an editor or a checkout has finished writing."""
    seen = before
    while (now := _stamps(folder)) != seen or now == before:
        seen = now
        time.sleep(_POLL_SECONDS)
    return os.path.relpath(min(name for name, _ in now.items() ^ before.items()))


def _stamps(folder: Path) -> Stamps:
    stamps = {}
    for file in _sources(folder):
        with contextlib.suppress(OSError):
            found = os.stat(file)
            stamps[file] = found.st_mtime_ns, found.st_size
    return stamps


def _sources(root: Path) -> Iterator[str]:
    for folder, below, files in os.walk(root):
        below[:] = [name for name in below if name[0] != "." and name not in _SKIPPED]
        for name in files:
            if name[0] != "." and name.endswith(_SUFFIXES):
                yield os.path.join(folder, name)
