"""What follows a pass: when the next one is due, the log line and the metrics."""

import random
from typing import NamedTuple

from ctrlpy.controller.failures import (
    Outdated,
    PassTimeout,
    Tracebacks,
    asked_delay,
    is_denial,
    is_outage,
    is_rbac_refusal,
    is_remote,
    is_terminal,
)
from ctrlpy.controller.reconciler import (
    AnyReconciler,
    Result,
)
from ctrlpy.model import Request
from ctrlpy.model.duration import seconds
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.tracebacks import describe_failure, leaves
from ctrlpy.workqueue import WorkQueue

_OUTAGE_RETRY = 5.0
"""The longest backoff while the server is away, so that work resumes soon after its return."""
_DENIED_RETRY = 20.0
"""The longest backoff for missing rights, whose repair no watch reports."""
RIGHTS_HINT = "declare the right with builder.needs(Kind, verb), and deploy the generated RBAC"
_FIRST_RERUN = 0.05
_MOST_RERUNS = 6
"""Conflicts in a row from which an object counts as failing."""


class Failure(NamedTuple):
    """Why the last pass for a key failed."""

    message: str
    denied: bool
    """The operator's rights or credentials in the object's own cluster are at fault."""
    outage: bool


class Retries:
    """Decides when a key runs again after its pass, and logs and counts the result."""

    def __init__(
        self, reconciler: AnyReconciler, queue: WorkQueue[Request], *, longest: float = 300.0
    ) -> None:
        """`longest` is the limit of the queue's backoff."""
        self.failing: dict[Request, Failure] = {}
        self._reconciler = reconciler
        self._queue = queue
        self._longest = longest
        self._tracebacks = Tracebacks()
        name = reconciler.name
        self._counts = {
            result: metrics.RECONCILES.labels(name, result)
            for result in ("success", "error", "requeue", "requeue_after")
        }
        self._errors = metrics.RECONCILE_ERRORS.labels(name)
        self._terminal = metrics.TERMINAL_ERRORS.labels(name)
        self._timeouts = metrics.RECONCILE_TIMEOUTS.labels(name)

    def succeeded(self, key: Request, result: Result | None, *, exists: bool) -> None:
        self._queue.forget(key)
        if self.failing.pop(key, None):
            self._reconciler.log.info("pass succeeded after failing")
        if result:
            self._queue.add(key, reason="requeue", after=seconds(result.requeue_after))
        if exists and self._reconciler.resync is not None:
            self._queue.add(
                key, reason="resync", after=seconds(self._reconciler.resync), fresh=False
            )
        self._counts["requeue_after" if result else "success"].inc()

    def failed(self, key: Request, error: Exception) -> None:
        log = self._reconciler.log
        if isinstance(error, Outdated):
            self._outdated(key, error)
            return
        causes = list(leaves(error))
        denied = any(map(is_denial, causes))
        message = "; ".join(map(describe_failure, causes))
        outage = is_outage(error)
        if not outage and key in self.failing and self.failing[key].outage:
            # A server that is starting refuses some requests. That is not the object's nth failure.
            self._queue.forget(key)
        own = [cause for cause in causes if not is_remote(cause)]
        self.failing[key] = Failure(message, any(map(is_denial, own)), outage)
        self._counts["error"].inc()
        self._errors.inc()
        self._timeouts.inc(isinstance(error, PassTimeout))
        if is_terminal(error):
            self._queue.forget(key)
            self._terminal.inc()
            log.error("pass failed; waiting for a change", error=message)
            return
        if told := max(map(asked_delay, causes)):
            delay = told * random.uniform(1, 1.2)
            self._queue.add(key, reason="retry", after=delay)
        else:
            limit = _OUTAGE_RETRY if outage else _DENIED_RETRY if denied else self._longest
            delay = self._queue.retry(key, max_delay=min(limit, self._longest))
        trace = self._tracebacks.of(error)
        hint = {"hint": RIGHTS_HINT} if any(map(is_rbac_refusal, own)) else {}
        log.error("pass failed", error=message, retry_in=round(delay, 2), exc_info=trace, **hint)

    def _outdated(self, key: Request, error: Outdated) -> None:
        # A conflict is no failure, so the reconciler's own backoff does not slow its rerun.
        soon = _FIRST_RERUN * 2 ** min(self._queue.failures(key), 10)
        self._queue.retry(key, reason="conflict", max_delay=min(soon, _OUTAGE_RETRY))
        self._counts["requeue"].inc()
        log = self._reconciler.log
        if self._queue.failures(key) < _MOST_RERUNS or key in self.failing:
            log.debug("the object changed; running again", error=error)
            return
        message = (
            f"{error}, {_MOST_RERUNS} times in a row; if the pass writes its own object through "
            "the client, edit it in place instead"
        )
        self.failing[key] = Failure(message, denied=False, outage=False)
        log.warning("the edits of a pass keep being dropped", error=message)
