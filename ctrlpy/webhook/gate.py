"""Keeps admission reviews within the time in which the operator's lifespans are entered."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from ctrlpy.cache.signal import Signal


class Gate:
    """Reviews wait until it opens, and are refused once it has closed."""

    def __init__(self) -> None:
        self._opened = self._closed = False
        self._inside = 0
        self._state = Signal()

    def open(self) -> None:
        self._opened = True
        self._state.notify()

    async def close(self) -> None:
        """Returns once the reviews that got through have ended. Their own timeout bounds that."""
        self._closed = True
        self._state.notify()
        with anyio.CancelScope(shield=True):
            await self._state.until(lambda: not self._inside)

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[bool]:
        """Yields False if it has closed."""
        await self._state.until(lambda: self._opened or self._closed)
        self._inside += 1
        try:
            yield not self._closed
        finally:
            self._inside -= 1
            self._state.notify()
