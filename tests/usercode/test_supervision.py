import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from ctrlpy import LeadershipLost, NotFound
from ctrlpy.testing import eventually
from ctrlpy.usercode import supervision
from ctrlpy.usercode.supervision import TimedOut, supervised


async def cleaning_up(steps):
    try:
        await asyncio.Future()
    finally:
        for step in range(3):
            await asyncio.sleep(0.01)
            steps.append(step)


async def test_a_timeout_cancels_once_and_waits_for_the_clean_up():
    steps = []
    with pytest.raises(TimedOut):
        await supervised(lambda: cleaning_up(steps), name="t", timeout=0.01)
    assert steps == [0, 1, 2]


async def test_a_cancel_scope_around_the_caller_cancels_once_also_inside_task_groups():
    steps = []

    async def nested():
        async with asyncio.TaskGroup() as group:
            group.create_task(cleaning_up(steps))
            await cleaning_up(steps)

    with anyio.move_on_after(0.01) as scope:
        await supervised(nested, name="t")
    assert scope.cancelled_caught
    assert sorted(steps) == [0, 0, 1, 1, 2, 2]


async def test_anyios_shields_and_threads_still_protect():
    steps, release = [], threading.Event()

    async def shielded():
        asyncio.get_running_loop().call_later(0.1, release.set)
        await anyio.to_thread.run_sync(release.wait)
        steps.append("thread")
        await cleaning_up(steps)

    with pytest.raises(TimedOut):
        await supervised(shielded, name="t", timeout=0.01)
    assert steps == ["thread", 0, 1, 2]


async def test_no_step_starts_after_the_shielded_one_in_which_it_was_cancelled():
    steps, release = [], threading.Event()

    async def provision():
        scope.cancel()
        asyncio.get_running_loop().call_later(0.05, release.set)
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(release.wait)
        for step in range(3):
            await anyio.to_thread.run_sync(lambda step=step: steps.append(step) or time.sleep(0.01))

    with anyio.CancelScope() as scope:
        await supervised(provision, name="t")
    assert steps == []


async def test_the_time_for_a_clean_up_starts_when_a_shield_has_ended(monkeypatch):
    monkeypatch.setattr(supervision, "CLEANUP_SECONDS", 0.5)
    steps = []

    async def shielded():
        # The scope's own cancellation must not count as the one that the call is owed.
        with anyio.move_on_after(0.6, shield=True):
            await asyncio.Future()
        try:
            await asyncio.Future()
        finally:
            for step in range(3):
                await asyncio.sleep(0)
                steps.append(step)

    with pytest.raises(TimedOut):
        await supervised(shielded, name="t", timeout=0.01)
    assert steps == [0, 1, 2]


async def test_a_clean_up_that_hangs_is_cut_off(monkeypatch, caplog):
    monkeypatch.setattr(supervision, "CLEANUP_SECONDS", 0.05)

    async def hanging():
        try:
            await asyncio.Future()
        finally:
            await asyncio.Future()

    with pytest.raises(TimedOut):
        await supervised(hanging, name="t", timeout=0.01)
    assert "cutting off a slow clean-up" in caplog.text


async def sibling_fails(block):
    async def fail():
        await asyncio.sleep(0.01)
        raise ValueError

    await asyncio.gather(asyncio.to_thread(block), fail())


async def gives_up(block):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(block), 0.01)


@pytest.mark.parametrize(
    "start",
    [
        asyncio.to_thread,
        lambda block: asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(), block),
        sibling_fails,
        gives_up,
    ],
)
async def test_a_call_lasts_until_its_abandoned_thread_has_ended(start, monkeypatch, caplog):
    monkeypatch.setattr(supervision, "_FIRST_WARNING", 0.01)
    release = threading.Event()
    call = asyncio.create_task(supervised(lambda: start(release.wait), name="t", timeout=0.2))
    try:
        await eventually(lambda: "waiting for a thread" in caplog.text, timeout=5)
        assert not call.done()
    finally:
        release.set()
    await asyncio.gather(call, return_exceptions=True)


async def test_a_thread_that_is_left_running_on_purpose_is_not_waited_for():
    release = threading.Event()

    async def start():
        return [asyncio.get_running_loop().run_in_executor(None, release.wait)]

    (running,) = await supervised(start, name="t")
    assert not running.done()
    release.set()
    await running


@pytest.mark.parametrize("failed_already", [True, False])
@pytest.mark.parametrize(
    ("error", "traceback"),
    [
        (KeyError, True),
        (LeadershipLost, False),
        (lambda text: ExceptionGroup("", [LeadershipLost(text), NotFound("gone")]), False),
    ],
)
async def test_a_failure_that_meets_a_cancellation_is_logged_once_and_traced_only_if_a_surprise(
    error, traceback, failed_already, caplog
):
    async def fail():
        try:
            if not failed_already:
                caller.cancel()
                await asyncio.Future()
            asyncio.get_running_loop().call_soon(caller.cancel)
        finally:
            raise error("the cause")

    caller = asyncio.create_task(supervised(fail, name="t"))
    await asyncio.wait([caller])
    assert caller.cancelled()
    caller = None
    gc.collect()
    assert [record.name for record in caplog.records] == [supervision.__name__]
    assert bool(caplog.records[0].exc_info) == traceback
    assert "the cause" in caplog.text


@pytest.mark.parametrize(("error", "traceback"), [(KeyError, True), (LeadershipLost, False)])
async def test_an_abandoned_threads_failure_is_traced_only_if_a_surprise(error, traceback, caplog):
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def fail():
        loop.call_soon_threadsafe(caller.cancel)
        cancelled.wait()
        raise error("the cause")

    async def call():
        try:
            await asyncio.to_thread(fail)
        finally:
            cancelled.set()

    caller = asyncio.create_task(supervised(call, name="t"))
    await asyncio.wait([caller])
    (record,) = [record for record in caplog.records if "the cause" in record.getMessage()]
    assert bool(record.exc_info) == traceback
