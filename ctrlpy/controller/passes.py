"""One pass: load the object, call the right method of the reconciler, and save what it edited.

Nothing here knows of the queue, so a test can run a pass by itself.
"""

from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anyio

from ctrlpy import finalizers
from ctrlpy.baseline import Baseline
from ctrlpy.cache.entry import Entry, read_header
from ctrlpy.cache.watch import Watch
from ctrlpy.client.awaiting import with_all_awaited
from ctrlpy.client.reader import Reader
from ctrlpy.context import Pass
from ctrlpy.controller.builder import Trigger
from ctrlpy.controller.reconciler import Reconciler, Result, TerminalError, overrides, seconds
from ctrlpy.events import EventSink
from ctrlpy.model import DecodeError, Request, Resource
from ctrlpy.model.tolerance import Fit
from ctrlpy.patch import PatchHelper
from ctrlpy.rest import Conflict, KindNotServed, NotFound, Unavailable


class PassTimeout(TimeoutError):
    """A pass ran past its reconciler's `timeout`."""


class Outdated(Exception):
    """The edits of a pass were dropped because the object had changed. It must run again."""


@dataclass
class Passes:
    """Runs the passes of one reconciler. `trigger` and `watch` are those of the reconciled kind."""

    reconciler: Reconciler[Any]
    trigger: Trigger
    watch: Watch
    reader: Reader
    events: EventSink

    async def find(self, key: Request) -> Entry | None:
        """The object of this key, with all that this process has written to it."""
        watch = self.watch
        await watch.wait_readable()
        if watch.resource and watch.resource.namespaced and not key.namespace:
            raise ValueError(f"the key {key} needs a namespace: check the map function or source")
        if watch.holds_back(key.namespace):
            raise Unavailable(f"the namespace {key.namespace} cannot be listed at the moment")
        entry = watch.entry(key)
        if entry and not all(informer.ordered for informer in watch.informers.values()):
            metadata_only = watch.scope.metadata_only
            return await self.reader.find_live(entry.gvk, key, metadata_only=metadata_only)
        return entry

    async def run(self, key: Request, entry: Entry | None, running: Pass) -> Result | None:
        """Run a pass for what `find` returned. Raises what the reconciler or the save raises."""
        if entry:
            return await self._run_for_object(entry, running)
        running.outcome = "found no object"
        scope, informer = self.watch.scope, self.watch.informer_for(key.namespace)
        if not (informer and overrides(self.reconciler, "missing")):
            return None
        # An object that has left the selector is not gone.
        narrowed = scope.labels or scope.fields or not informer.ordered
        gvk = informer.query.resource.gvk
        if narrowed and await self.reader.find_live(gvk, key, metadata_only=True):
            return None
        with anyio.move_on_after(seconds(self.reconciler.timeout)):
            return await _checked(self.reconciler.missing(key))
        raise self._timeout()

    async def _run_for_object(self, entry: Entry, running: Pass) -> Result | None:
        reconciler, where = self.reconciler, self.trigger.where
        obj = self._decode(entry)
        if obj is None or (where and not where(obj)):
            running.outcome = "left out by `where`"
            return None
        baseline = running.baseline = Baseline(obj, entry)
        baseline.owned_conditions = reconciler.owned_conditions or ()
        baseline.on_conflict = "raise" if reconciler.on_conflict == "rerun" else "merge"
        helper = PatchHelper(reconciler.client, obj)
        accepted, result = False, None
        try:
            with anyio.move_on_after(seconds(reconciler.timeout)) as limit:
                if accepted := await with_all_awaited(reconciler.accepts(obj)):
                    result = await self._reconcile_or_finalize(obj, helper)
                else:
                    running.outcome = "declined by `accepts`"
            if limit.cancelled_caught:
                raise self._timeout()
        except Exception as error:
            if error is baseline.conflict:
                raise Outdated(str(error)) from error
            if accepted and not isinstance(error, Outdated):
                await self._save_after_failure(helper, error)
            raise
        return result if accepted and await _save(helper) else None

    async def _reconcile_or_finalize(self, obj: Resource, helper: PatchHelper) -> Result | None:
        finalizer = self.reconciler.finalizer
        if not obj.deleting:
            if finalizer and finalizers.add(obj, finalizer) and not await _save(helper):
                return None
            return await _checked(self.reconciler.reconcile(obj))
        if finalizer and not finalizers.has(obj, finalizer):
            return None
        result = await _checked(self.reconciler.finalize(obj))
        if finalizer and result is None:
            finalizers.remove(obj, finalizer)
        return result

    async def _save_after_failure(self, helper: PatchHelper, failure: Exception) -> None:
        try:
            await _save(helper)
        except Exception as error:
            # A terminal failure is not retried, but the status that reports it must be.
            if is_terminal(failure):
                raise
            if str(error) != str(failure):
                self.reconciler.log.warning("the failed pass's edits were not saved", error=error)

    def _decode(self, entry: Entry) -> Resource | None:
        """The object of a pass, or None for one that does not fit but that `where` leaves out.

        An object that is being deleted only needs the right types, or a tightened model would keep
        it for ever.
        """
        kind, where = self.trigger.kinds[entry.gvk], self.trigger.where
        try:
            return entry.decode_tolerantly(kind) if entry.deleting else entry.decode(kind)
        except DecodeError as error:
            message = str(error)
        # If `where` cannot judge such an object, it counts as ours.
        with suppress(Exception):
            if where and not where(entry.decode_tolerantly(kind, Fit.ANY)):
                return None
        finalizer = self.reconciler.finalizer
        if entry.deleting and finalizer in (read_header(entry.raw).finalizers or ()):
            message += (
                f"; `finalize` cannot run until that is corrected. To delete the object without "
                f"its cleanup, remove the finalizer {finalizer}"
            )
        self.events.record(self.reconciler.name, entry, "Warning", "DecodeFailed", message)
        raise TerminalError(message)

    def _timeout(self) -> PassTimeout:
        limit = seconds(self.reconciler.timeout)
        return PassTimeout(f"the pass was cancelled after {limit:g} s")


def is_terminal(failure: BaseException) -> bool:
    if isinstance(failure, BaseExceptionGroup):
        return all(map(is_terminal, failure.exceptions))
    return isinstance(failure, TerminalError)


async def _checked(call: Awaitable[object]) -> Result | None:
    result = await with_all_awaited(call)
    if result is None or isinstance(result, Result):
        return result
    raise TypeError(f"a pass must return None or a Result, not {type(result).__name__}")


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
