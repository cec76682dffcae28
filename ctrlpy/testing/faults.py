"""Which faults are in force, and which requests they strike.

All of this is changed only on the proxy's own event loop.
"""

import asyncio
import contextlib
import enum
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypedDict


@dataclass(kw_only=True)
class ProxiedRequest:
    """A request that reached the proxy."""

    method: str
    path: str
    query: dict[str, str]
    watch: bool
    received: float
    """By `time.monotonic()`."""
    status: int | None = None
    """The answer of the server or of `respond`, once there is one, even if it is withheld."""


class Match(TypedDict, total=False):
    """The requests that a fault strikes. What is left out does not narrow the choice."""

    method: str
    path: str
    """A part of the path and query, such as "/leases/" or "continue="."""
    watch: bool
    count: int | None
    """Strike only this many requests."""


class Fault:
    """A fault in force. As a context manager, it heals when the block ends."""

    def __init__(self, *, hits: Callable[[], int], heal: Callable[[], None]) -> None:
        self._hits = hits
        self._heal = heal

    @property
    def hits(self) -> int:
        """How many requests or connections it has struck."""
        return self._hits()

    def heal(self) -> None:
        """End the fault, and let through what it was holding back."""
        self._heal()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()


class FaultKind(enum.Enum):
    """What a fault does to a request."""

    STALL = enum.auto()
    RESET = enum.auto()
    REFUSE = enum.auto()
    HANG = enum.auto()
    RESPOND = enum.auto()
    DROP = enum.auto()
    DELAY = enum.auto()
    LAG = enum.auto()
    CUT = enum.auto()
    EXPIRE = enum.auto()


@dataclass(frozen=True)
class Answer:
    """A response that the proxy gives in the server's place."""

    status: int
    headers: Mapping[str, str]
    body: bytes


@dataclass(eq=False)
class FaultRule:
    """A fault, and the requests that it strikes."""

    effect: FaultKind
    match: Match
    seconds: float = float("inf")
    answer: Answer | None = None
    hits: int = 0
    healed: bool = False

    def __post_init__(self) -> None:
        if unknown := self.match.keys() - Match.__optional_keys__:
            raise TypeError(
                f"unknown filter {', '.join(sorted(unknown))}; use method, path, watch or count"
            )
        if (count := self.match.get("count")) is not None and count < 1:
            raise ValueError(f"count must be at least 1, not {count}")
        if not self.seconds >= 0:
            raise ValueError(f"seconds must be zero or more, not {self.seconds}")

    def strike(self, exchange: "ProxiedExchange | None") -> bool:
        """Count a hit if this rule applies. None stands for an idle connection."""
        if self.healed or self.hits == self.match.get("count"):
            return False
        if exchange is None:
            matches = self.match.keys() <= {"count"}
        else:
            request = exchange.request
            matches = (
                self.match.get("method", request.method).upper() == request.method
                and self.match.get("path", "") in exchange.target
                and self.match.get("watch", request.watch) == request.watch
            )
        self.hits += matches
        return matches


@dataclass(eq=False)
class ProxiedExchange:
    """A request in flight, and the faults that have struck it."""

    request: ProxiedRequest
    target: str
    rules: list[FaultRule]
    """The proxy's live list."""
    stalls: list[FaultRule]
    """Its connection's live list."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    _struck: set[FaultRule] = field(default_factory=set)

    @property
    def stalled(self) -> bool:
        return any(not rule.healed for rule in self.stalls)

    def first(self, effect: FaultKind) -> FaultRule | None:
        """The oldest rule of this effect that strikes; younger ones keep their count."""
        return next((r for r in self.rules if r.effect is effect and self._strikes(r)), None)

    def remaining(self, effect: FaultKind, *, since: float) -> float:
        """How much longer rules of this effect hold back something that arrived at `since`."""
        waits = [r.seconds for r in self.rules if r.effect is effect and self._strikes(r)]
        return max(waits, default=0) - (time.monotonic() - since)

    async def wait_out(self, effect: FaultKind) -> None:
        """Wait until neither this effect nor a stall holds the exchange back."""
        since = time.monotonic()
        while (seconds := self.remaining(effect, since=since)) > 0 or self.stalled:
            await self.sleep(seconds if seconds > 0 else float("inf"))

    async def sleep(self, seconds: float = float("inf")) -> None:
        """Sleep, but no longer than until something changes."""
        self.changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == float("inf") else seconds):
                await self.changed.wait()

    def _strikes(self, rule: FaultRule) -> bool:
        if rule not in self._struck and rule.strike(self):
            self._struck.add(rule)
        return rule in self._struck
