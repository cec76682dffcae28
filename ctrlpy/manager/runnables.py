"""Starts a runnable again after a failure, in place of ending the manager."""

import time

import anyio

from ctrlpy.controller.failures import Tracebacks
from ctrlpy.manager.replica import Runnable
from ctrlpy.rest import Backoff
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import supervised

log = get_logger(__name__)

_FIRST_WAIT = 1.0
_HEALTHY_AFTER = 60.0
"""Seconds of running after which the next failure counts as the first."""


async def retrying(run: Runnable, *, name: str, max_backoff: float) -> None:
    """Returns once `run` has returned."""
    backoff, tracebacks = Backoff(min(_FIRST_WAIT, max_backoff), max_backoff), Tracebacks()
    while True:
        began = time.monotonic()
        try:
            await supervised(lambda: contained(run), name=name)
            return
        except Exception as error:
            if time.monotonic() - began > _HEALTHY_AFTER:
                backoff.reset()
            wait = backoff.next()
            facts = {"runnable": name, "error": describe_failure(error), "retry_in": round(wait, 2)}
            log.warning("a runnable failed", **facts, exc_info=tracebacks.of(error))
        await anyio.sleep(wait)
