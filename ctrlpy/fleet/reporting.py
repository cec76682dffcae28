"""Tells of the members' states: in the log, in the metrics, and in Events at home."""

import functools
from contextlib import suppress

from ctrlpy.cache.signal import Signal
from ctrlpy.events import EventSink
from ctrlpy.fleet.roster import Roster, Seat
from ctrlpy.fleet.session import State
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_GAUGES = (metrics.MEMBER_CACHE_OBJECTS, metrics.MEMBER_QUEUE_DEPTH, metrics.MEMBER_FAILING_OBJECTS)


def counts(seat: Seat) -> tuple[int, int, int]:
    """The member's cached objects, and the queued and the failing keys of its controllers."""
    if (session := seat.session) is None:
        return 0, 0, 0
    watches, controllers = session.cluster.cache.watches, session.controllers.values()
    return (
        sum(len(each.store.observed) for watch in watches for each in watch.all_informers()),
        sum(len(each.queue) for each in controllers),
        sum(len(each.retries.failing) for each in controllers),
    )


class Reporter:
    """Notices each change of a member's state."""

    def __init__(self, roster: Roster, events: EventSink) -> None:
        self._roster = roster
        self._events = events
        self._states: dict[str, State] = {}
        self._changed = Signal()

    def review(self) -> None:
        seats = self._roster.seats
        for name in self._states.keys() - seats.keys():
            self._forget(name)
        for name, seat in seats.items():
            old, new = self._states.get(name), seat.state
            if old is None:
                for position, gauge in enumerate(_GAUGES):
                    gauge.labels(name).set_function(functools.partial(self._count, name, position))
            if old is None or _differs(old, new):
                self._note(name, old, new)

    def close(self) -> None:
        for name in list(self._states):
            self._forget(name)

    async def record_events(self) -> None:
        """The leader runs this. A member that was never in trouble gets no Event."""
        told: dict[str, State] = {}
        seen: dict[str, State] = {}
        while True:
            await self._changed.until(lambda: self._states != seen)  # noqa: B023
            seen = dict(self._states)
            told = {name: state for name, state in told.items() if name in seen}
            for name, state in seen.items():
                if state.problem and told.get(name) != state:
                    told[name] = state
                    self._record(name, "Warning", state, state.problem)
                elif state.name == "ready" and name in told:
                    del told[name]
                    self._record(name, "Normal", state, f"member {name} works again")

    def _count(self, name: str, position: int) -> int:
        seat = self._roster.seats.get(name)
        return counts(seat)[position] if seat else 0

    def _record(self, name: str, type: str, state: State, message: str) -> None:
        if (seat := self._roster.seats.get(name)) and seat.member.source:
            reason = f"Member{state.name.title().replace('-', '')}"
            self._events.record("ctrlpy", seat.member.source, type, reason, message)

    def _note(self, name: str, old: State | None, new: State) -> None:
        self._states[name] = new
        if old:
            with suppress(KeyError):
                metrics.MEMBER_STATE.remove(name, old.name)
        metrics.MEMBER_STATE.labels(name, new.name).set(1)
        if new.problem:
            log.warning("a member is in trouble", cluster=name, state=new.name, error=new.problem)
        elif new.name == "ready":
            log.info("a member is ready", cluster=name)
        self._changed.notify()

    def _forget(self, name: str) -> None:
        # Another manager in this process may have a member of the same name.
        with suppress(KeyError):
            metrics.MEMBER_STATE.remove(name, self._states.pop(name).name)
        for gauge in _GAUGES:
            with suppress(KeyError):
                gauge.remove(name)
        self._changed.notify()


def _differs(old: State, new: State) -> bool:
    """The words of one outage change from request to request. Those of a kubeconfig are news."""
    return old.name != new.name or (new.name == "invalid" and old != new)
