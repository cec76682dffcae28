"""Waiting until the operator and the other controllers have done all that they will.

The operator says when it is idle, and its timers are made to ring early. What else may still come
cannot be known. So a run goes on at once if the state is the expected one, and else only after a
silence.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

import anyio

from ctrlpy.check.cases import Property
from ctrlpy.check.cluster import Cluster
from ctrlpy.check.differences import Difference, field_name
from ctrlpy.check.messages import Key, Status
from ctrlpy.check.observer import Change
from ctrlpy.check.processes import OperatorProcess
from ctrlpy.check.states import WORKLOADS, State, content_of, differ_in_time_only, is_incidental
from ctrlpy.check.waivers import Waivers
from ctrlpy.model.changes import Path, changes

Goal = Callable[[State], bool]

_PAUSE = 0.03
_SILENCE = 1.0
_SILENCE_WITH_TIMERS = 4.0
"""Also the shortest period of a heartbeat that is no finding."""
_SILENCE_OF_THE_COLLECTOR = 45.0


class Unsettled(Exception):
    """The work did not end in time."""

    def __init__(self, differences: list[Difference]) -> None:
        self.differences = differences


class _Edit(NamedTuple):
    """The path is empty if the object came or went, or if nothing that is compared has changed."""

    key: Key
    path: Path
    by_product: bool
    """Whether it only follows from other edits, as a rollout does."""


class Settling:
    """One for all runs, since it learns how long this operator can be silent and then go on."""

    def __init__(
        self,
        cluster: Cluster,
        stand_ins: OperatorProcess,
        take_state: Callable[[Status], Awaitable[State]],
        waivers: Waivers,
        timeout: float,
    ) -> None:
        self.learning = True
        """In the first run, a pass that fails or a deletion that waits is given more time."""
        self._cluster, self._stand_ins, self._take_state = cluster, stand_ins, take_state
        self._waivers, self._timeout = waivers, timeout
        self._longest_lull = 0.0

    async def wait(
        self, operator: OperatorProcess, goal: Goal | None, *, at_least: float = 0.0
    ) -> tuple[State, Status]:
        """Raises `Unsettled`. Even a state that meets the goal must have lasted `at_least`."""
        log = self._cluster.observer.changes
        began = active_at = idle_at = time.monotonic()
        read, edits = len(log), Counter[_Edit]()
        hastened = 0  # How often the timers were made to ring since the last change.
        ringing = hasten = False
        while True:
            await self._cluster.empty_namespaces()
            status = await operator.status(hasten=hasten)
            others = await self._stand_ins.status(hasten=hasten)
            busy = status.busy or others.busy
            await anyio.sleep(_PAUSE)
            new, read, hasten = log[read:], len(log), False
            now = time.monotonic()
            if counted := list(self._edits(new, times_too=not ringing)):
                edits.update(counted)
                if self.learning and now - active_at < self._timeout / 2:
                    self._longest_lull = max(self._longest_lull, now - active_at)
                active_at, hastened = now, 0
            if counted or busy:
                # A poll that changes nothing may be caught at work at any time.
                if now - (began if counted else idle_at) > self._timeout:
                    raise Unsettled(_unsettled(edits, busy, self._timeout))
                continue
            idle_at = now
            ringing = False
            if (status.timers or others.timers) and not hastened:
                hastened, hasten, ringing = 1, True, True
                continue
            slowed = any(
                not self._waivers.cover(Property.SETTLES, key, field)
                for key, fields in status.slowed
                for field in fields
            )
            if slowed and now - began > self._timeout:
                raise Unsettled(_unsettled(edits, (), self._timeout))
            if slowed or now - active_at < at_least:
                continue
            if goal and self._cluster.observed and goal(state := await self._take_state(status)):
                return state, status
            if now - active_at < self._silence(status):
                await anyio.sleep(3 * _PAUSE)
            elif status.timers and hastened == 1:
                hastened, hasten, ringing = 2, True, True
            else:
                return await self._take_state(status), status

    def _silence(self, status: Status) -> float:
        """How long nothing must have changed before a state is taken as final."""
        cluster = self._cluster
        if cluster.awaits_collection():
            return _SILENCE_OF_THE_COLLECTOR
        slow = status.timers or status.absent_kinds or not cluster.observed
        slow = slow or cluster.has_workloads_in_motion()
        seconds = max(_SILENCE_WITH_TIMERS if slow else _SILENCE, 1.5 * self._longest_lull)
        ending = any(
            "deletionTimestamp" in obj["metadata"] for obj in cluster.observer.objects.values()
        )
        if self.learning and status.timers and (status.failures or ending):
            return max(seconds, self._timeout / 3)
        return seconds

    def _edits(self, new: Iterable[Change], *, times_too: bool) -> Iterator[_Edit]:
        """A pass that ran early may write the time, as it would have done when it was due."""
        for key, old, now in new:
            paths: list[Path] = [()]
            if old and now and (edited := changes(content_of(key, old), content_of(key, now))):
                paths = [
                    e.path for e in edited if times_too or not differ_in_time_only(e.old, e.new)
                ]
            incidental = any(is_incidental(key, obj) for obj in (old, now) if obj)
            workload = bool(old and now) and (key.group, key.kind) in WORKLOADS
            for path in paths:
                whole = self._waivers.cover(Property.SETTLES)
                if whole or not self._waivers.cover(Property.SETTLES, key, field_name(path)):
                    yield _Edit(
                        key, path, incidental or (workload and path[:1] in ((), ("status",)))
                    )


def _unsettled(edits: Counter[_Edit], busy: Iterable[str], seconds: float) -> list[Difference]:
    """By-products would bury the cause, so they are named only if nothing else keeps changing."""
    causes = Counter({edit: count for edit, count in edits.items() if not edit.by_product})
    found = _endless(causes, seconds) or _endless(edits, seconds)
    what = [", ".join(busy) or "the cluster"]
    return found or [Difference(Key(""), (), f"{{}} is still at work after {seconds:g} s", [what])]


def _endless(edits: Counter[_Edit], seconds: float) -> list[Difference]:
    repeated = [
        Difference(edit.key, edit.path, f"keeps changing: {{}} times in {seconds:g} s", [[count]])
        for edit, count in edits.most_common()
        if count > 2
    ]
    made = Counter(edit.key._replace(name="") for edit in edits if not edit.path)
    return repeated or [
        Difference(kind, (), f"keeps getting new objects: {{}} in {seconds:g} s", [[count]])
        for kind, count in made.items()
        if count > 10
    ]
