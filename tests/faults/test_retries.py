"""When a failed pass runs again."""

import logging

import pytest

from ctrlpy import ConnectionFailed, Forbidden, Request, Unavailable, WorkQueue, get_logger
from ctrlpy.controller.retries import Retries

KEY = Request("a", "b")


@pytest.fixture
def gadgets():
    """These tests need no server."""


@pytest.fixture
async def fail(mirror, caplog):
    caplog.set_level(logging.ERROR)
    mirror.log = get_logger(__name__)
    queue = WorkQueue()
    outcomes = Retries(mirror, queue)

    def fail(error, times=1):
        for _ in range(times):
            outcomes.failed(KEY, error)
        return caplog.records[-1].msg["retry_in"]

    yield fail
    queue.close()


def wrapped(cause):
    error = RuntimeError("cannot deploy")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        ConnectionFailed("refused"),
        Unavailable("starting", code=503, reason="ServiceUnavailable"),
        Unavailable("HTTP 404 with a text/html page", code=404),
        Unavailable("etcdserver: request timed out", code=500, reason="InternalError"),
        wrapped(ConnectionFailed("refused")),
        ExceptionGroup("both", [KeyError(), wrapped(ConnectionFailed("refused"))]),
    ],
)
async def test_passes_are_retried_soon_however_long_the_server_is_away(fail, error):
    assert fail(error, times=30) <= 5


@pytest.mark.parametrize(
    "error",
    [
        KeyError(),
        Unavailable("failed calling webhook", code=500, reason="InternalError"),
        Unavailable("too many requests", code=429),
    ],
)
async def test_other_failures_back_off_for_minutes(fail, error):
    assert fail(error, times=30) > 200


async def test_a_starting_servers_first_refusal_does_not_inherit_the_outages_backoff(fail):
    fail(ConnectionFailed("refused"), times=30)
    assert fail(Forbidden('User "a" cannot get resource "pods"', code=403)) < 1


async def test_a_long_retry_after_is_obeyed_with_jitter(fail):
    error = Unavailable("too many requests", code=429)
    error.retry_after = 100
    delays = {fail(error) for _ in range(10)}
    assert min(delays) >= 100
    assert len(delays) > 1
