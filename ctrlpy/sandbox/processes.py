"""Starts, watches and stops a sandbox's servers, through the supervisor program."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ctrlpy.sandbox.errors import SandboxError

START_TIMEOUT = 180
STOP_TIMEOUT = 30


class Processes:
    """A private folder and the servers that run in it. Safe to use from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: set[str] = set()
        self._channel, theirs = socket.socketpair()
        self._answers = self._channel.makefile("rb")
        self._unanswered = 1
        program = Path(__file__).with_name("supervisor.py")
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", program, tempfile.gettempdir(), str(os.getpid())],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                start_new_session=True,
            )
        self.directory = Path(self._answer())

    def start(self, name: str, command: Sequence[str], *, ready: Callable[[], bool]) -> None:
        """Start a server and wait until it is ready. On failure it is left stopped."""
        if self.running(name):
            raise SandboxError(f"{name} is already running; stop it first")
        self._ask("start", name, command)
        self._started.add(name)
        deadline = time.monotonic() + START_TIMEOUT
        while not ready():
            if (status := self._ask("poll", name)) is not None:
                raise self._failure(name, f"exited with status {status} while starting")
            if time.monotonic() > deadline:
                self.stop(name, kill=True)
                raise self._failure(name, f"was not ready after {START_TIMEOUT} s")
            time.sleep(0.05)

    def running(self, name: str) -> bool:
        return name in self._started and self._ask("poll", name) is None

    def stop(self, name: str, *, kill: bool) -> None:
        if not self.running(name):
            return
        self._ask("signal", name, signal.SIGKILL if kill else signal.SIGTERM)
        deadline = time.monotonic() + STOP_TIMEOUT
        while self.running(name):
            if time.monotonic() > deadline:
                self._ask("signal", name, signal.SIGKILL)
            time.sleep(0.01)

    @contextlib.contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        try:
            self._ask("signal", name, signal.SIGSTOP)
            yield
        finally:
            self._ask("signal", name, signal.SIGCONT)

    def log(self, name: str) -> Path:
        return self.directory / f"{name}.log"

    def close(self) -> None:
        """Kill every server and remove the folder."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        if self._supervisor.wait() < 0:
            # It was killed and could not clean up. The servers are in its process group.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._supervisor.pid, signal.SIGKILL)
            shutil.rmtree(self.directory, ignore_errors=True)
        self._answers.close()
        self._channel.close()

    def _failure(self, name: str, what: str) -> SandboxError:
        tail = self.log(name).read_text(errors="replace").splitlines()[-20:]
        return SandboxError("\n".join([f"{name} {what}. The end of its log:", *tail]))

    def _ask(self, action: str, name: str, argument: object = None) -> Any:
        with self._lock:
            try:
                self._channel.sendall(json.dumps([action, name, argument]).encode() + b"\n")
            except OSError as error:
                raise SandboxError("the sandbox has ended; start a new one") from error
            self._unanswered += 1
            return self._answer()

    def _answer(self) -> Any:
        # A call that was interrupted by Ctrl-C leaves its answer ahead of ours.
        line = b""
        while self._unanswered:
            try:
                line = self._answers.readline()
            except ConnectionError:
                line = b""
            self._unanswered -= 1
        if not line:
            raise SandboxError("the sandbox has ended; start a new one")
        answer = json.loads(line)
        if "error" in answer:
            raise SandboxError(f"cannot run a server of the sandbox: {answer['error']}")
        return answer["result"]
