"""Checks a reconciler and collects what it declares, so that mistakes show before anything runs."""

import functools
import inspect
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ctrlpy.cache.dropping import FieldPath
from ctrlpy.conditions.dialects import layout
from ctrlpy.controller.builder import (
    Builder,
    Declared,
    IndexFunction,
    ObjectTask,
    Periodic,
    Source,
    Trigger,
)
from ctrlpy.controller.permissions import Permission
from ctrlpy.controller.reconciler import AnyReconciler, ReconcilerBase, SyncReconciler, overrides
from ctrlpy.model import Resource
from ctrlpy.model.duration import seconds
from ctrlpy.model.generics import type_arguments
from ctrlpy.usercode.threads import in_thread

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,126}[A-Za-z0-9])?")


class SetupError(TypeError):
    """A reconciler, plugin or manager is put together wrongly."""


@dataclass(frozen=True)
class Declaration:
    """All that a reconciler has declared, through its class and its `setup`."""

    reconciler: AnyReconciler
    reconciled: Trigger
    triggers: list[Trigger]
    """All of them, the reconciled kind's first."""
    indexes: list[tuple[Trigger, IndexFunction]]
    sources: list[Source]
    permissions: list[Permission]
    tasks: list[ObjectTask | Periodic]
    backoff: tuple[float, float]
    passes_per_second: float | None
    failure_condition: str | None
    finalizer_where: Callable[[Any], bool] | None
    in_members: Declared | None
    """Set for a hub."""


def declare(reconciler: AnyReconciler) -> Declaration:
    title = type(reconciler).__name__
    if fault := next(iter(_faults(reconciler)), None):
        raise SetupError(f"{title}: {fault}")
    versions = type_arguments(type(reconciler), ReconcilerBase)
    builder = Builder(declared := Declared())
    reconciler.setup(builder)
    if declared.reconciled is None and all(hasattr(each, "definition") for each in versions):
        builder.reconciles(versions)
    if declared.reconciled is None:
        raise SetupError(
            f"{title} names no kind: subclass Reconciler[YourKind], or call builder.reconciles"
        )
    if declared.failure_condition is not None:
        for kind in declared.reconciled.kinds.values():
            try:
                layout(kind)
            except TypeError as error:
                raise SetupError(f"{title} calls mark_failures, but {error}") from None
    triggers = [declared.reconciled, *declared.others]
    for gvk, paths in declared.dropped.items():
        if not any(gvk in trigger.kinds for trigger in triggers):
            raise SetupError(f"{title} drops fields of {gvk} without watching it")
        triggers = [_dropping(each, paths) if gvk in each.kinds else each for each in triggers]
    reconciled = triggers[0]
    if isinstance(reconciler, SyncReconciler):
        triggers = list(map(mapping_in_thread, triggers))
    indexes = []
    for gvk, function in declared.indexes:
        trigger = next((trigger for trigger in triggers if gvk in trigger.kinds), None)
        if trigger is None:
            raise SetupError(f"{title} indexes {gvk} without watching it: add builder.caches")
        indexes.append((trigger, function))
    return Declaration(
        reconciler,
        reconciled,
        triggers,
        indexes,
        declared.sources,
        declared.permissions,
        declared.tasks,
        declared.backoff,
        declared.passes_per_second,
        declared.failure_condition,
        declared.finalizer_where,
        declared.in_members,
    )


def _dropping(trigger: Trigger, paths: Iterable[FieldPath]) -> Trigger:
    dropped = tuple(sorted({*trigger.scope.dropped, *paths}))
    return replace(trigger, scope=replace(trigger.scope, dropped=dropped))


def mapping_in_thread(trigger: Trigger) -> Trigger:
    """A plain map function of a `SyncReconciler` may read through the blocking client."""
    function = trigger.to_requests
    if function is None or inspect.iscoroutinefunction(function):
        return trigger

    def requests(obj: Resource) -> Any:
        found = function(obj)
        return list(found) if isinstance(found, Iterator) else found

    return replace(trigger, to_requests=functools.partial(in_thread, requests))


def _faults(reconciler: AnyReconciler) -> Iterable[str]:
    blocking = isinstance(reconciler, SyncReconciler)
    article, define = ("a", "def") if blocking else ("an", "async def")
    for method in ("accepts", "reconcile", "finalize", "missing"):
        if inspect.iscoroutinefunction(getattr(reconciler, method)) == blocking:
            other = "Reconciler" if blocking else "SyncReconciler"
            yield f"{method} must be declared with `{define}`, or else subclass {other}"
    if inspect.iscoroutinefunction(reconciler.setup):
        yield "setup must be a plain `def`"
    if not any(overrides(reconciler, each) for each in ("reconcile", "finalize", "missing")):
        yield f"it needs {article} `{define} reconcile(self, obj)`"
    if not _NAME.fullmatch(reconciler.name):
        yield f"the name {reconciler.name!r} must be up to 128 letters, digits, '-', '_' and '.'"
    if reconciler.finalizer is not None and not set(reconciler.finalizer) & set("./"):
        yield f"the finalizer needs a domain, as in example.com/{reconciler.finalizer}"
    if reconciler.finalizer is not None and not overrides(reconciler, "finalize"):
        yield f"it names a finalizer, so it needs {article} `{define} finalize(self, obj)`"
    if reconciler.concurrency is not None and reconciler.concurrency < 1:
        yield "concurrency must be at least 1"
    for name in ("timeout", "resync"):
        if (duration := getattr(reconciler, name)) is not None and not seconds(duration) > 0:
            yield f"{name} must be above zero"
    if reconciler.on_conflict not in ("merge", "rerun"):
        yield 'on_conflict must be "merge" or "rerun"'
    owned: object = reconciler.owned_conditions
    if isinstance(owned, str):
        yield f"owned_conditions takes a list: write [{owned!r}]"
    if not isinstance(owned, Container | None):
        yield 'owned_conditions takes a list of condition types, such as ["Ready"]'
