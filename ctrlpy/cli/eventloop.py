"""The event loop of an operator's process: uvloop's, where that is installed."""

import asyncio
from typing import Any

from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        from uvloop import new_event_loop
    except ImportError:
        loop = asyncio.new_event_loop()
    else:
        loop = new_event_loop()
    loop.set_exception_handler(_report_loop_error)
    return loop


def _report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop's TLS layer can try to flush to a socket that has just been closed. The request on
    # that connection fails and is retried in the usual way, so there is nothing to add.
    error = context.get("exception")
    in_tls = context.get("message") == "Fatal error on SSL protocol"
    if in_tls and isinstance(error, RuntimeError) and "the handler is closed" in str(error):
        log.debug("a connection closed while it was being read")
    else:
        loop.default_exception_handler(context)
