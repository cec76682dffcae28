"""All that surrounds a pass: finding its object, its context, its span and its record."""

import os
import time
from typing import TYPE_CHECKING

from ctrlpy.cache.entry import Entry
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.reader import Reader
from ctrlpy.controller import passes
from ctrlpy.controller.outcomes import describe, for_event
from ctrlpy.controller.reconciler import Result, RetryError, TerminalError, overrides
from ctrlpy.model import Request
from ctrlpy.rest import Unavailable
from ctrlpy.telemetry import metrics, tracing
from ctrlpy.telemetry.containment import UserCode
from ctrlpy.telemetry.context import Pass, current_pass
from ctrlpy.workqueue import WorkItem

if TYPE_CHECKING:
    from ctrlpy.controller.controller import Controller


class Runner:
    def __init__(self, controller: "Controller", cluster: Cluster) -> None:
        self.running: set[Request] = set()
        self._controller = controller
        self._reader = Reader(cluster)
        self._tracer = tracing.tracer()
        self._seconds = metrics.RECONCILE_SECONDS.labels(controller.name)
        metrics.ACTIVE_WORKERS.labels(controller.name).set_function(self.running.__len__)

    async def run(self, item: WorkItem[Request]) -> None:
        running = Pass(self._controller.name, str(item.key), os.urandom(4).hex())
        token = current_pass.set(running)
        self.running.add(item.key)
        try:
            if self._tracer is None:
                await self._run(item, running)
                return
            attributes = {f"ctrlpy.{name}": value for name, value in running.log_fields().items()}
            with tracing.span(self._tracer, f"reconcile {running.controller}", attributes) as span:
                running.trace_id = f"{span.get_span_context().trace_id:032x}"
                error = await self._run(item, running)
                span.set_attribute("ctrlpy.triggers", item.reasons)
                span.set_attribute("ctrlpy.outcome", running.outcome)
                if error:
                    tracing.fail(span, error)
        finally:
            running.ended, running.baseline = True, None
            running.effects.clear()
            self.running.discard(item.key)
            current_pass.reset(token)

    async def _run(self, item: WorkItem[Request], running: Pass) -> str | None:
        """Returns the error's text if the pass failed."""
        controller, key, began = self._controller, item.key, time.monotonic()
        entry, failure = None, None
        try:
            with controller.feed.muting_echoes(key, running):
                controller.reconciler.log.debug("pass started", triggers=item.reasons)
                entry = await self._find(key)
                with UserCode():
                    result = await self._call(key, entry, running)
            controller.outcomes.succeeded(key, result, exists=entry is not None)
        except Exception as error:
            try:
                failure = self._failed(key, entry, running, error)
            except Exception:
                # Even looking at a stranger's exception can raise.
                plain = RetryError(f"{type(error).__name__}, which cannot be shown")
                failure = self._failed(key, entry, running, plain)
        seconds = time.monotonic() - began
        self._seconds.observe(seconds)
        next_in = controller.queue.due_in(key)
        controller.journal.record(
            item, running, entry, seconds=seconds, error=failure, next_in=next_in
        )
        return failure

    def _failed(self, key: Request, entry: Entry | None, running: Pass, error: Exception) -> str:
        if isinstance(error, passes.Outdated) and self._controller.reconciler.client.dry_run:
            # No second pass will make up for it, so the plan would be short without a word.
            error = TerminalError(f"{error}; the plan is incomplete, so run it again")
        self._controller.outcomes.failed(key, error)
        # An Event about an Event would be reconciled, and fail, in its turn.
        tell = entry and entry.gvk.kind != "Event" and not running.warned
        if entry and tell and (message := for_event(error)) is not None:
            events = self._controller.reconciler.events
            events._record(entry.gvk, key, entry.uid, "Warning", "ReconcileFailed", message)
        running.outcome = "outdated" if isinstance(error, passes.Outdated) else "failed"
        return describe(error)

    async def _find(self, key: Request) -> Entry | None:
        watch = self._controller.watch
        await watch.wait_readable()
        if watch.resource and watch.resource.namespaced and not key.namespace:
            raise ValueError(f"the key {key} needs a namespace: check the map function or source")
        if watch.holds_back(key.namespace):
            raise Unavailable(f"the namespace {key.namespace} cannot be listed at the moment")
        entry = self._controller.entry(key)
        if entry and not all(informer.ordered for informer in watch.informers.values()):
            metadata_only = watch.scope.metadata_only
            return await self._reader.find_live(entry.gvk, key, metadata_only=metadata_only)
        return entry

    async def _call(self, key: Request, entry: Entry | None, running: Pass) -> Result | None:
        reconciler, watch = self._controller.reconciler, self._controller.watch
        if entry:
            trigger = self._controller.declaration.reconciled
            return await passes.run_for_object(reconciler, trigger, entry, running)
        running.outcome = "found no object"
        informer = watch.informer_for(key.namespace)
        if not (informer and overrides(reconciler, "missing")):
            return None
        # An object that has left the selector is not gone.
        narrowed = watch.scope.labels or watch.scope.fields or not informer.ordered
        gvk = informer.query.resource.gvk
        if narrowed and await self._reader.find_live(gvk, key, metadata_only=True):
            return None
        return await passes.run_for_missing(reconciler, key)
