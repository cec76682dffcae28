"""Waiting for a state that synchronous code changes."""

from collections.abc import Callable

import anyio


class Signal:
    """Lets tasks wait for a condition. Whoever may have made it true calls `notify`."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            self._event = self._event or anyio.Event()
            await self._event.wait()
