"""What follows a pass: when the next one is due, the log line and the metrics."""

import random
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from ctrlpy.context import LeadershipLost
from ctrlpy.controller.passes import Outdated, PassTimeout, is_terminal
from ctrlpy.controller.reconciler import Reconciler, Result, RetryError, TerminalError, seconds
from ctrlpy.model import DecodeError, Request
from ctrlpy.owners import OwnershipError
from ctrlpy.rest import ApiError, Conflict, Forbidden, Unauthorized, Unavailable
from ctrlpy.telemetry import metrics, tracebacks
from ctrlpy.workqueue import WorkQueue

_OUTAGE_RETRY = 5.0
"""The longest backoff while the server is away, so that work resumes soon after its return."""
_DENIED_RETRY = 20.0
"""The longest backoff for missing rights, whose repair no watch reports."""
_LONGEST_RETRY_AFTER = 86_400.0
RIGHTS_HINT = "declare the right with builder.needs(Kind, verb), and deploy the generated RBAC"
_MOST_RERUNS = 6
"""Conflicts in a row from which an object counts as failing."""
_SELF_EXPLANATORY = (
    ApiError,
    DecodeError,
    LeadershipLost,
    OwnershipError,
    PassTimeout,
    RetryError,
    TerminalError,
)
_RBAC_REFUSAL = re.compile(r"cannot \w+ resource|attempting to grant RBAC permissions")
_STORAGE_FAILURE = re.compile(r"etcdserver: |rpc error: ")


class Failure(NamedTuple):
    """Why the last pass for a key failed."""

    message: str
    denied: bool
    """The operator's own rights or credentials are at fault, not the object."""
    outage: bool


class Retries:
    """Decides when a key runs again after its pass, and logs and counts the result."""

    def __init__(self, reconciler: Reconciler[Any], queue: WorkQueue[Request]) -> None:
        self.failing: dict[Request, Failure] = {}
        self._reconciler = reconciler
        self._queue = queue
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
        causes = list(_leaves(error))
        denied = any(map(_is_denial, causes))
        message = "; ".join(map(describe_failure, causes))
        outage = _is_outage(error)
        if not outage and key in self.failing and self.failing[key].outage:
            # A server that is starting refuses some requests. That is not the object's nth failure.
            self._queue.forget(key)
        self.failing[key] = Failure(message, denied, outage)
        self._counts["error"].inc()
        self._errors.inc()
        self._timeouts.inc(isinstance(error, PassTimeout))
        if is_terminal(error):
            self._queue.forget(key)
            self._terminal.inc()
            log.error("pass failed; waiting for a change", error=message)
            return
        told = max(map(_retry_after, causes))
        if told > 1:
            delay = told * random.uniform(1, 1.2)
            self._queue.add(key, reason="retry", after=delay)
        else:
            limit = _OUTAGE_RETRY if outage else _DENIED_RETRY if denied else None
            delay = self._queue.retry(key, max_delay=limit)
        unexpected = not all(isinstance(cause, _SELF_EXPLANATORY) for cause in causes)
        trace = error if unexpected else None
        hint = {"hint": RIGHTS_HINT} if any(map(_is_rbac_refusal, causes)) else {}
        log.error("pass failed", error=message, retry_in=round(delay, 2), exc_info=trace, **hint)

    def _outdated(self, key: Request, error: Outdated) -> None:
        self._queue.retry(key, reason="conflict", max_delay=_OUTAGE_RETRY)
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


def describe_failure(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_failure, error.exceptions))
    if isinstance(error, _SELF_EXPLANATORY):
        return tracebacks.text_of(error)
    return tracebacks.describe_error(error)


def for_event(error: BaseException) -> str | None:
    """What whoever reads the object may be told. None for a failure that is not about it."""
    causes = [each for each in _leaves(error) if not _is_passing(each)]
    texts = (
        tracebacks.text_of(cause)
        if isinstance(cause, _SELF_EXPLANATORY)
        else f"{type(cause).__name__}; see the operator's log"
        for cause in causes
    )
    return "; ".join(dict.fromkeys(texts)) if causes else None


def _retry_after(error: BaseException) -> float:
    """The seconds that an error asks us to wait. Many SDKs' errors say so too, each in its way."""
    try:
        told = getattr(error, "retry_after", None) or 0
        wait = told.total_seconds() if isinstance(told, timedelta) else float(told)
    except Exception:
        return 0.0
    return min(wait, _LONGEST_RETRY_AFTER) if wait > 0 else 0.0


def _is_passing(error: BaseException) -> bool:
    return _is_outage(error) or isinstance(error, Conflict | LeadershipLost | Outdated)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def _is_outage(error: BaseException) -> bool:
    # The server also answers 500 for a broken webhook, or for a patch that it cannot parse.
    failures = (each for each in tracebacks.chain(error) if isinstance(each, Unavailable))
    return any(
        e.code != 429 and (e.code != 500 or _STORAGE_FAILURE.search(e.message)) for e in failures
    )


def _is_denial(error: BaseException) -> bool:
    return _is_rbac_refusal(error) or isinstance(error, Unauthorized)


def _is_rbac_refusal(error: BaseException) -> bool:
    # A quota or a terminating namespace is also Forbidden, but says nothing of the operator.
    return isinstance(error, Forbidden) and bool(_RBAC_REFUSAL.search(str(error)))
