import asyncio
import functools

import pytest

from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually, eventually_gone
from tests.widgets import named


class Refusal(Exception):
    def __init__(self, code):
        self.code = code


def in_turn(*outcomes):
    remaining = iter(outcomes)

    def check():
        if isinstance(outcome := next(remaining), Exception):
            raise outcome
        return outcome

    return check


async def test_it_retries_until_the_value_is_true_and_returns_it():
    check = in_turn(None, [], False, 0, AssertionError(), Refusal(404), "found")
    assert await eventually(check, interval=0) == "found"


@pytest.mark.parametrize("error", [Refusal(403), KeyError("a"), TimeoutError()])
async def test_other_errors_are_raised_at_once(error):
    check = in_turn(error, "found")

    async def later():
        return check()

    with pytest.raises(type(error)):
        await eventually(later)


async def test_none_from_an_awaited_lookup_means_not_yet():
    check = in_turn(None, None, "found")

    async def find():
        assert check
        return check()

    assert await eventually(lambda: find(), interval=0) == "found"


@pytest.mark.parametrize("style", ["sync", "async", "lambda", "partial"])
async def test_a_function_that_only_asserts_passes_when_its_assertions_hold(style):
    calls = []

    def verify(wanted=3):
        calls.append(1)
        assert len(calls) >= wanted

    async def verify_later(wanted=3):
        calls.append(1)
        assert len(calls) >= wanted

    checks = {
        "sync": verify,
        "async": verify_later,
        "lambda": lambda: verify_later(3),
        "partial": functools.partial(verify, 3),
    }
    await eventually(checks[style], interval=0)
    assert len(calls) == 3


async def test_a_forgotten_return_does_not_pass():
    def check():
        bool(1)

    with pytest.raises(AssertionError, match="must return something true"):
        await eventually(check, timeout=0)


async def test_the_failure_shows_the_last_value_and_the_source_line():
    pods = []
    with pytest.raises(AssertionError, match=r"(?s)returned \[\].*test_waiting.*lambda: pods"):
        await eventually(lambda: pods, timeout=0.02, interval=0.01)


async def test_the_failure_shows_the_last_assertion():
    def check():
        assert not check, "still pending"

    with pytest.raises(AssertionError, match=r"(?s)still pending.*def check"):
        await eventually(check, timeout=0)


async def test_a_check_that_hangs_fails_at_the_timeout():
    with pytest.raises(AssertionError, match="never finished"):
        await eventually(asyncio.Event().wait, timeout=0.02)


async def test_a_coroutine_in_place_of_a_function_is_refused():
    with pytest.raises(TypeError, match="lambda"):
        await eventually(asyncio.sleep(0))


async def test_a_namesake_does_not_keep_an_object_from_being_gone(client, namespace):
    unread = named(ConfigMap, "c", namespace)
    first = await client.create(unread)
    await client.delete(first)
    await client.create(unread)
    await eventually_gone(client, first)
    with pytest.raises(AssertionError, match="still exists"):
        await eventually_gone(client, unread, timeout=0.3)
