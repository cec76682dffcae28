import asyncio
import functools
import sys
import threading

import pytest

from ctrlpy.manager.health import Health


async def failures(health):
    return await health._readiness.failures(health._readiness.names)


async def test_a_new_process_is_live():
    liveness = Health()._liveness
    assert liveness.names == ["ping"]
    assert await liveness.failures(["ping"]) == {}


async def test_checks_of_every_form_fail_with_their_message():
    def plain(message):
        raise RuntimeError(message)

    async def coroutine(message="async"):
        plain(message)

    health = Health(timeout=60)
    health.add_readiness("passes", lambda: None)
    health.add_readiness("plain", functools.partial(plain, "two\n  lines"))
    health.add_readiness("async", coroutine)
    health.add_readiness("wrapped", lambda: coroutine("wrapped"))
    health.add_readiness("silent", lambda: plain(""))
    health.add_readiness("false", lambda: False)
    health.add_readiness("exits", sys.exit)
    assert await failures(health) == {
        "plain": "two lines",
        "async": "async",
        "wrapped": "wrapped",
        "silent": "RuntimeError",
        "false": "the check returned False",
        "exits": "SystemExit()",
    }


async def test_a_hanging_check_times_out_and_piles_up_no_threads():
    health, unblock = Health(timeout=0.05), threading.Event()
    health.add_readiness("async", asyncio.Event().wait)
    health.add_readiness("blocking", unblock.wait)
    try:
        for _ in range(3):
            expected = dict.fromkeys(["async", "blocking"], "no answer within 0.05 s")
            assert await failures(health) == expected
        assert [thread.name for thread in threading.enumerate()].count("check blocking") == 1
    finally:
        unblock.set()
    async with asyncio.timeout(60):
        while "blocking" in await failures(health):
            pass


def test_bad_checks_are_refused():
    health = Health()
    with pytest.raises(ValueError, match="already a liveness check 'ping'"):
        health.add_liveness("ping", print)
    with pytest.raises(ValueError, match="part of a URL"):
        health.add_readiness("a b?", print)
    with pytest.raises(TypeError, match="must be a function"):
        health.add_readiness("called", None)
