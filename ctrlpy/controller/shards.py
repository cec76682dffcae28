"""Which keys a replica may work on, when replicas share them."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from ctrlpy.cache.signal import Signal
from ctrlpy.context import write_guard
from ctrlpy.model import Request


def shard_of(key: Request, count: int, member: str = "") -> int:
    """Replicas of every release must agree on this. Members often have objects of one name."""
    digest = hashlib.sha256((f"{member}/{key}" if member else str(key)).encode()).digest()
    return int.from_bytes(digest[:8], "big") % count


class HeldShard:
    """A shard, for one unbroken period in which this replica holds its Lease."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check
        self.interrupted_at = -math.inf
        """When a pass was last cancelled."""
        self._passes: dict[anyio.CancelScope, float] = {}
        self._ended = Signal()
        self._draining = False

    @property
    def busy_since(self) -> float:
        """When the oldest running pass began."""
        return min(self._passes.values(), default=math.inf)

    @contextmanager
    def guarding(self, *, endless: bool = False) -> Iterator[None]:
        """Around a pass or a task. The Lease guards its writes, and `abort` cancels it.

        `drain` cancels what is `endless`, and waits for all else.
        """
        token = write_guard.set(self._check)
        try:
            with anyio.CancelScope() as scope:
                self._passes[scope] = math.inf if endless else time.monotonic()
                if endless and self._draining:
                    scope.cancel()
                yield
        except BaseException:
            if not endless:
                self.interrupted_at = time.monotonic()
            raise
        finally:
            del self._passes[scope]
            self._ended.notify()
            write_guard.reset(token)

    async def drain(self) -> None:
        self._draining = True
        for scope, began in self._passes.items():
            if began == math.inf:
                scope.cancel()
        await self._ended.until(lambda: not self._passes)

    def abort(self) -> None:
        self._draining = True
        for scope in self._passes:
            self.interrupted_at = time.monotonic()
            scope.cancel()


class HeldShards:
    """The shards on which passes may start now."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.held: dict[int, HeldShard] = {}
        self._member = ""

    def in_cluster(self, member: str) -> "HeldShards":
        """The same shards, for the keys of a member of the fleet."""
        view = HeldShards(self.count)
        view.held, view._member = self.held, member
        return view

    def number_of(self, key: Request) -> int:
        return shard_of(key, self.count, self._member)

    def shard_for(self, key: Request) -> HeldShard | None:
        return self.held.get(self.number_of(key))
