"""What a dry run would have written. No value of a Secret gets in here."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ctrlpy.context import current_pass
from ctrlpy.model import GroupVersionKind, Request
from ctrlpy.model.changes import Path, changes, dotted
from ctrlpy.rest import ApiResource

HIDDEN = "(hidden)"


@dataclass(frozen=True, kw_only=True)
class PlannedWrite:
    """A write that a dry run would have made."""

    controller: str
    trigger: str
    """The key whose pass would make it. Empty outside a pass."""
    action: str
    """One of create, change, delete and call."""
    kind: str
    key: Request
    server: str = ""
    """Empty for the manager's own cluster."""
    fields: tuple[tuple[str, Any, Any], ...] = ()
    """Each path with its old and new value. None is absent, and a Secret's values are hidden."""
    unverified: str = ""
    """Why the server could not check it."""
    cluster: str = ""
    """The member of the fleet that it would go to. Empty for any other cluster."""


@dataclass(eq=False)
class Plan:
    """The writes of one dry run, on all clusters. `server` is that of the manager."""

    server: str
    writes: list[PlannedWrite] = field(default_factory=list)
    kinds: dict[str, dict[GroupVersionKind, ApiResource]] = field(default_factory=dict)
    """For each server, the kinds whose CRD would be created or changed."""

    def add(
        self,
        server: str,
        action: str,
        gvk: GroupVersionKind,
        key: Request,
        *,
        before: Mapping[str, Any] | None = None,
        after: Mapping[str, Any] | None = None,
        unverified: str = "",
        cluster: str = "",
    ) -> None:
        running = current_pass.get()
        self.writes.append(
            PlannedWrite(
                controller=running.controller if running else "",
                trigger=running.key if running else "",
                action=action,
                kind=gvk.kind,
                key=key,
                server="" if server == self.server else server,
                fields=tuple(_fields(gvk, before or {}, after or {})),
                unverified=unverified,
                cluster=cluster,
            )
        )


current_plan: ContextVar[Plan | None] = ContextVar("current_plan", default=None)
"""Makes a client that is opened during a dry run, say to a second cluster, a dry one too."""
_running: list[tuple[Plan, int]] = []
"""The dry runs of this process, each with the thread of its event loop."""


@contextmanager
def planning(plan: Plan | None) -> Iterator[None]:
    """Make the block a dry run, or with None a real one."""
    token, run = current_plan.set(plan), plan and (plan, threading.get_ident())
    if run:
        _running.append(run)
    try:
        yield
    finally:
        current_plan.reset(token)
        if run:
            _running.remove(run)


def plan_in_force() -> Plan | None:
    """The dry run that the caller is part of.

    A thread inherits no context from the pass that started it, so during a dry run every other
    thread counts as part of it.
    """
    thread = threading.get_ident()
    return current_plan.get() or next((plan for plan, own in _running if own != thread), None)


def _fields(
    gvk: GroupVersionKind, before: Mapping[str, Any], after: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    for path, old, new in changes(before, after):
        if path in (("metadata", "name"), ("metadata", "namespace")):
            continue
        if is_confidential(gvk, path):
            old, new = (None if value is None else HIDDEN for value in (old, new))
        yield dotted(path), old, new


def is_confidential(gvk: GroupVersionKind, path: Path) -> bool:
    if gvk.kind != "Secret" or path in (("type",), ("immutable",)):
        return False
    # kubectl copies a whole Secret into an annotation, and other tools do the like.
    return path[0] != "metadata" or path[1:2] == ("annotations",)
