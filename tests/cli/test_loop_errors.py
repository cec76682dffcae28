import asyncio

import pytest

from ctrlpy.cli.eventloop import _report_loop_error


@pytest.mark.parametrize(
    ("message", "error", "logged"),
    [
        ("Fatal error on SSL protocol", RuntimeError("cannot; the handler is closed"), False),
        ("Fatal error on SSL protocol", RuntimeError("something else"), True),
        ("Task exception was never retrieved", RuntimeError("the handler is closed"), True),
    ],
)
async def test_only_a_flush_to_a_closed_socket_goes_unlogged(message, error, logged, caplog):
    _report_loop_error(asyncio.get_running_loop(), {"message": message, "exception": error})
    assert (message in caplog.text) == logged
