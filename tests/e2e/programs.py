"""Command-line programs as functions."""

import sys
from pathlib import Path

from checks.node.commands import run


class Program:
    """A call returns what the program prints, or raises `RigError` with that.

    It blocks, so use `asyncio.to_thread` while an operator runs in the test's own process.
    """

    def __init__(self, *command):
        self._command = command

    def __call__(self, *args, cwd=None, input=""):
        return run(*self._command, *args, cwd=cwd, input=input)


ctrlpy = Program(Path(sys.executable).with_name("ctrlpy"))
