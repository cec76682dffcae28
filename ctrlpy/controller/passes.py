"""One pass: call the right method of the reconciler, and save what it edited."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import anyio

from ctrlpy import finalizers
from ctrlpy.cache.entry import Entry, read_header
from ctrlpy.client.awaiting import with_all_awaited
from ctrlpy.controller.builder import Trigger
from ctrlpy.controller.reconciler import Reconciler, Result, TerminalError, seconds
from ctrlpy.model import DecodeError, Request, Resource
from ctrlpy.model.tolerance import Fit
from ctrlpy.patch import PatchHelper
from ctrlpy.patch.baseline import Baseline
from ctrlpy.rest import Conflict, KindNotServed, NotFound
from ctrlpy.telemetry.context import Pass


class PassTimeout(TimeoutError):
    """A pass ran past its reconciler's `timeout`."""


class Outdated(Exception):
    """The edits of a pass were dropped because the object had changed. It must run again."""


async def run_for_missing(reconciler: Reconciler[Any], key: Request) -> Result | None:
    with anyio.move_on_after(seconds(reconciler.timeout)):
        return await _checked(reconciler.missing(key))
    raise _timeout(reconciler)


async def run_for_object(
    reconciler: Reconciler[Any], trigger: Trigger, entry: Entry, running: Pass
) -> Result | None:
    obj = _decode(reconciler, trigger, entry)
    if obj is None or (trigger.where and not trigger.where(obj)):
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
                result = await _act(reconciler, obj, helper)
            else:
                running.outcome = "declined by `accepts`"
        if limit.cancelled_caught:
            raise _timeout(reconciler)
    except Exception as error:
        if error is baseline.conflict:
            raise Outdated(str(error)) from error
        if accepted and not isinstance(error, Outdated):
            await _save_after_failure(reconciler, helper, error)
        raise
    if accepted and not await _save(helper):
        return None
    return result


async def _act(reconciler: Reconciler[Any], obj: Resource, helper: PatchHelper) -> Result | None:
    finalizer = reconciler.finalizer
    if not obj.deleting:
        if finalizer and finalizers.add(obj, finalizer) and not await _save(helper):
            return None
        return await _checked(reconciler.reconcile(obj))
    if finalizer and not finalizers.has(obj, finalizer):
        return None
    result = await _checked(reconciler.finalize(obj))
    if finalizer and result is None:
        finalizers.remove(obj, finalizer)
    return result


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


async def _save_after_failure(
    reconciler: Reconciler[Any], helper: PatchHelper, failure: Exception
) -> None:
    try:
        await _save(helper)
    except Exception as error:
        # A terminal failure is not retried, but the status that reports it must be.
        if _is_terminal(failure):
            raise
        if str(error) != str(failure):
            reconciler.log.warning("the failed pass's edits were not saved", error=error)


def _is_terminal(failure: BaseException) -> bool:
    if isinstance(failure, BaseExceptionGroup):
        return all(map(_is_terminal, failure.exceptions))
    return isinstance(failure, TerminalError)


def _decode(reconciler: Reconciler[Any], trigger: Trigger, entry: Entry) -> Resource | None:
    """The object of a pass, or None for one that does not fit but that `where` leaves out.

    An object that is being deleted only needs the right types, or a tightened model would keep it
    for ever.
    """
    kind = trigger.kinds[entry.gvk]
    try:
        return entry.decode_tolerantly(kind) if entry.deleting else entry.decode(kind)
    except DecodeError as error:
        message = str(error)
    # If `where` cannot judge such an object, it counts as ours.
    with suppress(Exception):
        if trigger.where and not trigger.where(entry.decode_tolerantly(kind, Fit.ANY)):
            return None
    if entry.deleting and reconciler.finalizer in (read_header(entry.raw).finalizers or ()):
        message += (
            f"; `finalize` cannot run until that is corrected. To delete the object without its "
            f"cleanup, remove the finalizer {reconciler.finalizer}"
        )
    reconciler.events._record(entry.gvk, entry.key, entry.uid, "Warning", "DecodeFailed", message)
    raise TerminalError(message)


async def _checked(call: Awaitable[object]) -> Result | None:
    result = await with_all_awaited(call)
    if result is None or isinstance(result, Result):
        return result
    raise TypeError(f"a pass must return None or a Result, not {type(result).__name__}")


def _timeout(reconciler: Reconciler[Any]) -> PassTimeout:
    return PassTimeout(f"the pass was cancelled after {seconds(reconciler.timeout):g} s")
