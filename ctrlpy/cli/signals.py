"""SIGINT and SIGTERM: the first asks for a clean stop, and the second ends the process.

The handlers are Python's and not the event loop's, so they also run while the loop is blocked.
"""

import asyncio
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAST_RESORT_SECONDS = 28.0
"""Past the manager's deadline, and short of the 30 s after which a kubelet kills."""


def interrupting() -> AbstractContextManager[None]:
    """Outside the event loop, either signal raises `KeyboardInterrupt`."""
    return _handling(signal.default_int_handler)


class ExitTimer(threading.Timer):
    """Ends the process if a clean stop takes too long."""

    def __init__(self) -> None:
        super().__init__(_LAST_RESORT_SECONDS, _exit, ["a task would not stop"])
        self.daemon = True
        self.signals = itertools.count()
        """Counted in one step, since one handler can interrupt another."""


@contextmanager
def exit_timer() -> Iterator[ExitTimer]:
    """For `stopping`. It must outlast the event loop, whose closing waits for every thread."""
    timer = ExitTimer()
    try:
        yield timer
    finally:
        timer.cancel()


@contextmanager
def stopping(stop: Callable[[], None], last_resort: ExitTimer) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def handle(_number: int, _frame: FrameType | None) -> None:
        if next(last_resort.signals):
            _exit("a second signal came")
        last_resort.start()
        loop.call_soon_threadsafe(stop)

    with _handling(handle):
        yield


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = [signal.signal(number, handler) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, earlier in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, earlier)


def _exit(why: str) -> None:
    os.write(2, f"Exiting now: {why}.\n".encode())
    os._exit(1)
