"""Reads a container's log, whole or line by line."""

import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from ctrlpy.client.pods.access import PodAccess
from ctrlpy.model.duration import seconds
from ctrlpy.rest import TooLarge
from ctrlpy.rest.pod_streams import read_log


async def logs(
    pod: PodAccess,
    options: Mapping[str, Any],
    *,
    since: float | timedelta | None,
    on_line: Callable[[str], object] | None,
    max_bytes: int,
    timeout: float | timedelta | None,
) -> str:
    pod.require_plain(on_line=on_line)
    options = {**pod.address, **options}
    if since is not None:
        # The server refuses 0.
        options["since_seconds"] = math.ceil(seconds(since)) or 1
    held = bytearray()

    def take(chunk: bytes) -> None:
        held.extend(chunk)
        if on_line and b"\n" in chunk:
            *lines, held[:] = held.split(b"\n")
            for line in lines:
                on_line(line.decode(errors="replace"))
        if len(held) > max_bytes:
            what, advice = (
                ("a line", "") if on_line else ("the log", "pass `tail` or `on_line`, or ")
            )
            raise TooLarge(
                f"{pod.action}: {what} is over {max_bytes} bytes; {advice}raise `max_bytes`"
            )

    async with pod.within(timeout):
        await pod.require_same_pod()
        await read_log(pod.connection, options, take, action=pod.action)
    text = held.decode(errors="replace")
    if on_line and text:
        on_line(text)
    return "" if on_line else text
