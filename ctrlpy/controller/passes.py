"""One pass: load the object, call the right method of the reconciler, and save what it edited.

Nothing here knows of the queue, so a test can run a pass by itself.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from ctrlpy import conditions, finalizers
from ctrlpy.baseline import Baseline
from ctrlpy.cache.entry import Entry, read_header
from ctrlpy.cache.watch import Watch
from ctrlpy.client import Client
from ctrlpy.client.awaiting import with_all_awaited
from ctrlpy.client.client import backend_of
from ctrlpy.context import Pass
from ctrlpy.controller.declaration import Declaration
from ctrlpy.controller.failures import Outdated, PassTimeout, for_event, is_terminal
from ctrlpy.controller.reconciler import (
    Result,
    SyncReconciler,
    TerminalError,
    former_finalizers,
    overrides,
)
from ctrlpy.events import EventSink
from ctrlpy.model import DecodeError, Request, Resource
from ctrlpy.model.duration import seconds
from ctrlpy.model.tolerance import Fit
from ctrlpy.patch import PatchHelper
from ctrlpy.rest import Conflict, KindNotServed, NotFound, Unavailable
from ctrlpy.usercode.containment import contained
from ctrlpy.usercode.supervision import TimedOut, supervised
from ctrlpy.usercode.threads import in_thread

_FAILED = "ReconcileFailed"


class Passes:
    """Runs the passes of one reconciler. `watch` is the one on the reconciled kind."""

    def __init__(
        self, declaration: Declaration, watch: Watch, client: Client, events: EventSink
    ) -> None:
        self._declaration = declaration
        self._reconciler, self._trigger = declaration.reconciler, declaration.reconciled
        self._watch = watch
        self._client, self._reader = client, backend_of(client).reader
        self._cluster = backend_of(client).cluster
        self._events = events

    async def find(self, key: Request) -> Entry | None:
        """The object of this key, with all that this process has written to it."""
        watch = self._watch
        await self._cluster.wait_readable(watch)
        if watch.resource and watch.resource.namespaced and not key.namespace:
            raise ValueError(f"the key {key} needs a namespace: check the map function or source")
        if watch.holds_back(key.namespace):
            raise Unavailable(f"the namespace {key.namespace} cannot be listed at the moment")
        entry = watch.entry(key)
        if entry and not watch.ordered:
            metadata_only = watch.scope.metadata_only
            return await self._reader.find_live(entry.gvk, key, metadata_only=metadata_only)
        return entry

    async def run(self, key: Request, entry: Entry | None, running: Pass) -> Result | None:
        """Run a pass for what `find` returned. Raises what the reconciler or the save raises."""
        if entry:
            return await self._run_for_object(entry, running)
        running.outcome = "found no object"
        scope, informer = self._watch.scope, self._watch.informer_for(key.namespace)
        if not (informer and overrides(self._reconciler, "missing")):
            return None
        # An object that has left the selector is not gone.
        narrowed = scope.labels or scope.fields or not informer.ordered
        gvk = informer.query.resource.gvk
        if narrowed and await self._reader.find_live(gvk, key, metadata_only=True):
            return None
        return await self._within_timeout(key, lambda: self._call("missing", key))

    async def _run_for_object(self, entry: Entry, running: Pass) -> Result | None:
        reconciler, where = self._reconciler, self._trigger.where
        obj = self._decode(entry)
        if obj is None or (where and not where(obj)):
            running.outcome = "left out by `where`"
            return None
        baseline = running.baseline = Baseline(obj, entry)
        baseline.owned_conditions = reconciler.owned_conditions or ()
        baseline.on_conflict = "raise" if reconciler.on_conflict == "rerun" else "merge"
        helper = PatchHelper(self._client, obj)

        async def act() -> Result | None:
            if overrides(reconciler, "accepts") and not await self._hook("accepts", obj):
                running.outcome = "declined by `accepts`"
                return None
            running.accepted = entry.uid or entry.key.name
            return await self._reconcile_or_finalize(obj, helper)

        try:
            result = await self._within_timeout(entry.key, act)
        except Exception as error:
            if error is baseline.conflict:
                raise Outdated(str(error)) from error
            if running.accepted and not isinstance(error, Outdated):
                self._mark(obj, entry, error)
                await self._save_after_failure(helper, error)
            raise
        if not running.accepted:
            return None
        self._mark(obj, entry, None)
        return result if await _save(helper) else None

    async def _reconcile_or_finalize(self, obj: Resource, helper: PatchHelper) -> Result | None:
        finalizer = self._reconciler.finalizer
        former = [name for name in former_finalizers(self._reconciler) if finalizers.has(obj, name)]
        if not obj.deleting:
            edits = [finalizers.remove(obj, name) for name in former]
            where = self._declaration.finalizer_where
            if finalizer and (former or where is None or where(obj)):
                edits.append(finalizers.add(obj, finalizer))
            if any(edits) and not await _save(helper):
                return None
            return await self._call("reconcile", obj)
        if finalizer and not (former or finalizers.has(obj, finalizer)):
            return None
        result = await self._call("finalize", obj)
        for name in filter(None, [finalizer, *former]) if result is None else ():
            finalizers.remove(obj, name)
        return result

    async def _within_timeout(
        self, key: Request, act: Callable[[], Awaitable[Result | None]]
    ) -> Result | None:
        limit = seconds(self._reconciler.timeout)
        try:
            # The loop monitor's thread can read a task's name, but not its context.
            name = f"pass {self._reconciler.name} {key}"
            return await supervised(lambda: contained(act), name=name, timeout=limit)
        except TimedOut:
            raise PassTimeout(f"the pass was cancelled after {limit:g} s") from None

    async def _hook(self, name: str, argument: object) -> object:
        method = getattr(self._reconciler, name)
        if isinstance(self._reconciler, SyncReconciler):
            return await in_thread(method, argument)
        return await with_all_awaited(method(argument))

    async def _call(self, name: str, argument: object) -> Result | None:
        result = await self._hook(name, argument)
        if result is None or isinstance(result, Result):
            return result
        raise TypeError(f"a pass must return None or a Result, not {type(result).__name__}")

    def _mark(self, obj: Resource, entry: Entry, error: Exception | None) -> None:
        """Show the failure in the condition that `mark_failures` names, or take the mark away."""
        if (name := self._declaration.failure_condition) is None:
            return
        now = conditions.get(obj, name)
        if error is None:
            if now and getattr(now, "reason", None) == _FAILED:
                conditions.remove(obj, name)
        elif (message := for_event(error)) is not None:
            edited = now != conditions.get(entry.decode_tolerantly(type(obj)), name)
            if not (edited and now and now.status != "True"):
                conditions.mark_false(obj, name, reason=_FAILED, message=message)

    async def _save_after_failure(self, helper: PatchHelper, failure: Exception) -> None:
        try:
            await _save(helper)
        except Exception as error:
            # A terminal failure is not retried, but the status that reports it must be.
            if is_terminal(failure):
                raise
            if str(error) != str(failure):
                self._reconciler.log.warning("the failed pass's edits were not saved", error=error)

    def _decode(self, entry: Entry) -> Resource | None:
        """The object of a pass, or None for one that does not fit but that `where` leaves out.

        An object that is being deleted only needs the right types, or a tightened model would keep
        it for ever.
        """
        kind, where = self._trigger.kinds[entry.gvk], self._trigger.where
        try:
            return entry.decode_tolerantly(kind) if entry.deleting else entry.decode(kind)
        except DecodeError as error:
            message = str(error)
        # If `where` cannot judge such an object, it counts as ours.
        with suppress(Exception):
            if where and not where(entry.decode_tolerantly(kind, Fit.ANY)):
                return None
        finalizer = self._reconciler.finalizer
        if entry.deleting and finalizer in (read_header(entry.raw).finalizers or ()):
            message += (
                f"; `finalize` cannot run until that is corrected. To delete the object without "
                f"its cleanup, remove the finalizer {finalizer}"
            )
        self._events.record(self._reconciler.name, entry, "Warning", "DecodeFailed", message)
        raise TerminalError(message)


async def _save(helper: PatchHelper) -> bool:
    """False if the object is gone."""
    try:
        await helper.patch()
    except KindNotServed:
        raise
    except NotFound:
        return False
    except Conflict as error:
        raise Outdated(str(error)) from error
    return True
