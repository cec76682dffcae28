"""What a manager's controllers have made of their objects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ctrlpy.cache.entry import Entry, read_header
from ctrlpy.controller.controller import Controller
from ctrlpy.model import Request
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.usercode.containment import UserCode

if TYPE_CHECKING:
    from ctrlpy.fleet.fleet import Fleet


@dataclass(frozen=True, kw_only=True)
class ObjectState:
    """A row of `Manager.report`: what one controller has made of one object."""

    controller: str
    kind: str
    key: Request | None
    """None for a controller that is waiting for a kind, and for a member that is in trouble."""
    summary: str
    failing: bool = False
    """The last pass failed, and `summary` says why."""
    cluster: str = ""
    """The member of the fleet that has the object. Empty at home."""


def report(controllers: Iterable[Controller], fleet: "Fleet | None" = None) -> list[ObjectState]:
    states: list[ObjectState] = []
    for controller in controllers:
        name = controller.cluster_name
        session = fleet.roster.seats[name].session if fleet and name else None
        if session is None:
            states += _states(controller)
        elif not session.obstacle(controller.feed.watches):
            with session.entered():
                states += (replace(state, cluster=name) for state in _states(controller))
    for name, seat in sorted(fleet.roster.seats.items()) if fleet else ():
        if not (state := seat.state).usable:
            row = ObjectState(controller="", kind="", key=None, summary=f"Failed: {state.problem}")
            states.append(replace(row, failing=True, cluster=name))
    return states


def _states(controller: Controller) -> Iterator[ObjectState]:
    name, trigger = controller.name, controller.declaration.reconciled
    kind = trigger.scope.versions[0].kind
    if absent := controller.absent_kinds:
        summary = f"Waiting for {', '.join(absent)} to be installed"
        yield ObjectState(controller=name, kind=kind, key=None, summary=summary)
        return
    failing = controller.retries.failing
    summaries = {key: f"Failed: {failure.message}" for key, failure in failing.items()}
    for entry in controller.watch.entries():
        if entry.key in failing:
            continue
        try:
            with UserCode():
                obj = entry.decode(trigger.kinds[entry.gvk])
                if trigger.where and not trigger.where(obj):
                    continue
                summary = controller.reconciler.summary(obj)
            summaries[entry.key] = summary
        except Exception as error:
            summaries[entry.key] = f"No summary: {describe_failure(error)}"
    for key in sorted(summaries, key=lambda key: key[::-1]):
        if (found := controller.watch.entry(key)) and found.deleting:
            state = f"Being deleted{held_by(found)}"
            summaries[key] = (
                f"{summaries[key]}. {state}" if key in failing else f"{state}; {summaries[key]}"
            )
        yield ObjectState(
            controller=name, kind=kind, key=key, summary=summaries[key], failing=key in failing
        )


def held_by(entry: Entry) -> str:
    """A clause that names the finalizers of an object that is being deleted, if it has any."""
    names = read_header(entry.raw).finalizers
    return f", held by {', '.join(names)}" if names else ""
