import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from prometheus_client import REGISTRY

from ctrlpy.manager.loop_monitor import watch_loop

THRESHOLD = 0.1


class Warnings(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines, self.arrived = [], threading.Event()

    def emit(self, record):
        self.lines.append(record.msg)
        self.arrived.set()


@pytest.fixture
async def warnings():
    handler, logger = Warnings(), logging.getLogger("ctrlpy.manager.loop_monitor")
    logger.addHandler(handler)
    task = asyncio.create_task(watch_loop(threshold=THRESHOLD))
    await asyncio.sleep(0)
    [thread] = [thread for thread in threading.enumerate() if thread.name == "ctrlpy watchdog"]
    yield handler
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    logger.removeHandler(handler)
    thread.join(30)
    assert not thread.is_alive()


def sleeps(arrived):
    arrived.wait(20)


def computes(arrived):
    end = time.monotonic() + 20
    while not arrived.is_set() and time.monotonic() < end:
        pass


@pytest.mark.parametrize("block", [sleeps, computes])
async def test_a_pass_that_blocks_the_loop_is_named_while_it_blocks(warnings, block):
    async def reconcile():
        token = "hunter" + str(2)
        block(warnings.arrived)
        return token, list(warnings.lines)

    lag = REGISTRY.get_sample_value("ctrlpy_event_loop_lag_seconds_sum")
    token, [line] = await asyncio.create_task(reconcile(), name="pass widget shop/a b")
    assert (line["controller"], line["object"]) == ("widget", "shop/a b")
    assert line["at"] == f"{__file__}:{reconcile.__code__.co_firstlineno + 2} in reconcile"
    assert token not in str(line)
    await asyncio.sleep(THRESHOLD)
    assert REGISTRY.get_sample_value("ctrlpy_event_loop_lag_seconds_sum") >= lag + THRESHOLD


async def test_a_computation_that_keeps_the_gil_is_named(warnings):
    async def reconcile():
        for size in range(22, 29):
            sum(range(2**size))
            if warnings.arrived.wait(THRESHOLD / 2):
                return
            await asyncio.sleep(THRESHOLD)

    await asyncio.create_task(reconcile(), name="pass widget a")
    assert [line["controller"] for line in warnings.lines] == ["widget"]


async def test_the_same_place_is_reported_once_and_another_is_still_reported(warnings):
    async def reconcile(seconds):
        warnings.arrived.wait(seconds)
        warnings.arrived.clear()

    await asyncio.create_task(reconcile(20), name="pass widget a")
    await asyncio.create_task(reconcile(4 * THRESHOLD), name="pass widget b")
    asyncio.get_running_loop().call_soon(sleeps, warnings.arrived)
    await asyncio.sleep(0)
    assert [line.get("object") for line in warnings.lines] == ["a", None]


async def test_many_short_passes_in_a_row_are_not_blamed(warnings):
    async def reconcile():
        warnings.arrived.wait(THRESHOLD / 100)

    await asyncio.gather(*(reconcile() for _ in range(400)))
    assert warnings.lines == []


FROZEN = """
import asyncio, os, signal, time
from ctrlpy.manager.loop_monitor import watch_loop

async def main():
    watchdog = asyncio.create_task(watch_loop(threshold=0.5))
    await asyncio.sleep(0)
    time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(0.06)

asyncio.run(main())
"""


def test_a_pass_is_not_blamed_for_a_frozen_process():
    with subprocess.Popen([sys.executable, "-c", FROZEN], stderr=subprocess.PIPE) as process:
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status)
        time.sleep(0.7)
        process.send_signal(signal.SIGCONT)
        assert process.communicate()[1] == b""
    assert process.returncode == 0


STARVED = """
import asyncio, hashlib, os, threading, time
from ctrlpy.manager.loop_monitor import watch_loop

def hog(data):
    while True:
        hashlib.sha256(data)

async def main():
    watchdog = asyncio.create_task(watch_loop(threshold=0.2))
    await asyncio.sleep(0)
    data = bytes(2**20)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threading.Thread(target=hog, args=[bytes(2**25)], daemon=True).start()
    os.nice(10)
    end = time.monotonic() + 0.7
    while time.monotonic() < end:
        hashlib.sha256(data)

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a thread's state from /proc")
def test_a_pass_is_not_blamed_for_waiting_for_a_processor():
    assert subprocess.run([sys.executable, "-c", STARVED], capture_output=True).stderr == b""
