"""The child process of `ctrlpy run --reload`. Arguments: a descriptor, TARGET and its flags."""

import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

import click

from ctrlpy.cli import session
from ctrlpy.cli.commands.run import operate
from ctrlpy.cli.commands.target import Program
from ctrlpy.sandbox import Sandbox


class _Borrowed(Sandbox):
    """The parent's sandbox, as far as a run of an operator uses one."""

    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self._parent = parent

    def start(self) -> None:
        self._facts = self._ask("servers")

    def start_controller_manager(self, *extra_args: str) -> None:
        self._ask("controllers")

    @property
    def directory(self) -> Path:
        return self._facts[0]

    @property
    def url(self) -> str:
        return self._facts[1]

    @property
    def kubectl_command(self) -> str:
        return self._facts[2]

    def _ask(self, part: str) -> tuple[Path, str, str]:
        try:
            self._parent.send(part)
            facts: tuple[Path, str, str] = self._parent.recv()
        except (EOFError, ConnectionError):
            # The parent hung up to stop us, before anything ran that would need a clean stop.
            os._exit(0)
        return facts


def _stop_when_input_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    descriptor, target, *flags = sys.argv[1:]
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    session.lent_sandbox.set(_Borrowed(Connection(int(descriptor))))
    try:
        Program(target).run(flags, operate)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
