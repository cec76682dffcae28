"""One run of the scenario: start, the steps and the deletion, with the case's disturbance."""

import functools
import time
from collections.abc import Awaitable, Callable, Sequence

import anyio

from ctrlpy.check.bench import HASH_SEEDS, Bench
from ctrlpy.check.cases import DELETION, START, Case, Property
from ctrlpy.check.differences import Difference
from ctrlpy.check.messages import Key, Write
from ctrlpy.check.observer import CRD
from ctrlpy.check.outcomes import Deletion, Outcome
from ctrlpy.check.outside import reset_outside
from ctrlpy.check.processes import Exited
from ctrlpy.check.settling import Goal, Unsettled
from ctrlpy.check.states import State
from ctrlpy.check.steps import Step, final_state
from ctrlpy.check.verdicts import Judge
from ctrlpy.rest import ApiError, NotFound, Unavailable

_RETRY_SECONDS = 5.0
_AFTER_A_RESTART = 0.2
"""Seconds for what a new process does outside its passes."""


class StepRefused(Exception):
    """The server does not take a step, or a deletion."""


class Run:
    """`number` counts the undisturbed runs, which differ in all that must not matter.

    They take turns with the hash seeds, and every other one applies each step's objects backwards.
    """

    def __init__(self, bench: Bench, judge: Judge, case: Case, number: int = 0) -> None:
        self._bench, self._cluster, self._judge = bench, bench.cluster, judge
        self._case, self._backwards = case, number % 2 == 1
        self._outcome = Outcome(case)
        self._operator = bench.operator(self._note_write, first_server=number)

    async def play(self) -> Outcome:
        """Raises `StepRefused`, and `Exited` if the operator does not even start."""
        outcome = self._outcome
        await self._cluster.reset()
        await reset_outside(self._bench.outside)
        try:
            try:
                await self._play_steps()
            except (Unsettled, StepRefused):
                await self._abandon()
                raise
            await self._delete_all()
        except Unsettled as error:
            outcome.unsettled = error.differences
        except Exited as error:
            if outcome.stage == START and not self._judge.references:
                raise
            outcome.unsettled = [
                Difference(Key(""), (), "the operator keeps exiting: {}", [[str(error)]])
            ]
        finally:
            with anyio.CancelScope(shield=True):
                await self._operator.stop()
        if self._case.fault and not (outcome.struck or outcome.unsettled):
            outcome.skipped = "the write did not come in that run"
        return outcome

    async def _play_steps(self) -> None:
        case, outcome, steps = self._case, self._outcome, self._bench.steps
        await self._begin(START)
        await self._operator.start()
        await self._settle_stage(START)
        numbered = list(enumerate(steps, 1))
        if case.property is Property.HISTORY:
            numbered = [(len(steps), final_state(steps, self._cluster.namespace))]
        for number, step in numbered:
            await self._begin(number)
            if case.away_until and number == case.stage:
                await self._leave()
            await self._apply(step)
            if case.away_until and case.stage and START < case.stage <= number < case.away_until:
                await self._settle(lambda _: not self._cluster.has_workloads_in_motion())
                continue
            if number == case.away_until:
                await self._operator.start()
            await self._settle_stage(number)
            if case.property is Property.RESTART and number == case.stage:
                for _ in range(HASH_SEEDS - 1):
                    await self._operator.start()
                    outcome.restarts.append(await self._settle(lambda _: True, _AFTER_A_RESTART))
        outcome.children = self._children(outcome.states[len(steps)])
        if case.child:
            await self._drift(*case.child)

    async def _begin(self, stage: int) -> None:
        self._outcome.stage = stage
        await self._operator.arm(self._case.fault if stage == self._case.stage else None)

    async def _leave(self) -> None:
        """Without its webhooks nothing could be applied, so a replica that does not lead stays."""
        if self._bench.started.has_webhooks:
            await self._operator.start("webhooks")
        else:
            await self._operator.stop()

    async def _apply(self, step: Step) -> None:
        objects = step.objects[::-1] if self._backwards else step.objects
        await self._insist(step.source, lambda: self._cluster.apply(objects))

    async def _insist(self, what: str, send: Callable[[], Awaitable[None]]) -> None:
        """A webhook may be down for a crash, and the operator may be about to make a namespace."""
        deadline = None
        while True:
            try:
                return await send()
            except ApiError as error:
                await self._operator.revive()
                deadline = deadline or time.monotonic() + _RETRY_SECONDS
                if not isinstance(error, Unavailable | NotFound) or time.monotonic() > deadline:
                    raise StepRefused(f"{what}: {error}") from None
            except ValueError as error:
                raise StepRefused(f"{what}: {error}") from None
            await anyio.sleep(0.1)

    async def _settle_stage(self, stage: int) -> None:
        goal = functools.partial(self._judge.is_expected, self._case.property, stage)
        self._outcome.states[stage] = await self._settle(goal)

    async def _settle(self, goal: Goal, at_least: float = 0.0) -> State:
        state, status = await self._bench.settling.wait(self._operator, goal, at_least=at_least)
        self._outcome.reconciled = max(self._outcome.reconciled, status.objects)
        self._outcome.absent_kinds = list(status.absent_kinds)
        self._outcome.members |= status.members
        return state

    def _children(self, state: State) -> list[Key]:
        """Deleting a Namespace or a CRD would take more with it than a child."""
        writes = self._outcome.writes
        made = {write.created for stage in writes if stage != START for write in writes[stage]}
        return sorted(
            key
            for key in state.objects
            if state.metadata(key).get("uid") in made
            and key not in self._cluster.applied
            and key.kind not in ("Namespace", CRD)
        )

    async def _drift(self, name: str, nth: int) -> None:
        outcome, live = self._outcome, self._cluster.observer.objects
        named = [key for key in outcome.children if child_name(self._judge, key) == name]
        if len(named) < nth or (child := named[nth - 1]) not in live:
            outcome.skipped = "the child was not there in that run"
            return
        uid, outcome.child = live[child]["metadata"]["uid"], child
        await self._insist("the deletion", lambda: self._cluster.delete([child]))
        state = await self._settle(lambda state: not self._judge.after_drift(child, state))
        if child in live and live[child]["metadata"]["uid"] == uid:
            outcome.skipped = "a finalizer keeps the child"
        outcome.drifted = state

    async def _delete_all(self) -> None:
        await self._begin(DELETION)
        waves = self._waves()
        for number, wave in enumerate(waves):
            away = number == 0 and self._case.away_until == DELETION
            if away:
                await self._leave()
            try:
                await self._insist("the deletion", functools.partial(self._cluster.delete, wave))
            except StepRefused as error:
                self._outcome.undeletable = str(error)
                return
            if away:
                await self._operator.start()
            rest = [key for later in waves[number + 1 :] for key in later]

            def is_clean(state: State, number: int = number, rest: list[Key] = rest) -> bool:
                return not self._judge.after_deletion(number, self._deletion(state, rest))

            self._outcome.deletions.append(self._deletion(await self._settle(is_clean), rest))

    def _waves(self) -> list[list[Key]]:
        """What is reconciled goes first, while the Secrets that its clean-up needs are there.

        The Namespaces go last, since they would take with them whatever was left behind.
        """
        reconciled = set(self._bench.started.reconciled.values())
        waves: list[list[Key]] = [[], [], []]
        for key in sorted(self._cluster.applied):
            waves[2 if key.kind == "Namespace" else (key.group, key.kind) not in reconciled].append(
                key
            )
        return [wave for wave in waves if wave]

    def _deletion(self, state: State, rest: Sequence[Key]) -> Deletion:
        start, cluster = self._outcome.states[START], self._cluster
        originals = {key: found for key in state.objects if (found := cluster.original(key))}
        # A step's edit of what was there before it is not the operator's to undo.
        originals |= {key: state.objects[key] for key in cluster.edited if key in state.objects}
        excused = {cluster.applied[key] for key in rest}
        if rest:
            kinds = self._bench.started.reconciled
            excused |= {
                write.created
                for writes in self._outcome.writes.values()
                for write in writes
                if kinds.get(write.controller) == ("", "Namespace")
            }
        partial = any(key.kind != "Namespace" for key in rest)
        return Deletion(
            state, State(originals | start.objects, {}, start.failures), excused, partial
        )

    async def _abandon(self) -> None:
        """Give the operator a chance to remove what it has made in other systems."""
        live = self._cluster.observer.objects
        doomed = [key for key in self._cluster.applied if key.kind != "Namespace"]
        with anyio.move_on_after(_RETRY_SECONDS):
            try:
                await self._cluster.delete(doomed)
            except ApiError:
                return
            while any(key in live for key in doomed):  # noqa: ASYNC110
                await anyio.sleep(0.05)

    def _note_write(self, write: Write) -> None:
        self._outcome.writes[self._outcome.stage].append(write)
        self._cluster.expect(write.resource, write.version)


def child_name(judge: Judge, key: Key) -> str:
    return str(judge.names.general(key)).replace(" ", "/")
