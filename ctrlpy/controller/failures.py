"""What an exception from a pass means: who may read it, and whether and when to try again."""

import re
import time
import traceback
from contextvars import ContextVar

from ctrlpy.context import LeadershipLost
from ctrlpy.controller.reconciler import RetryError, TerminalError
from ctrlpy.model.duration import seconds
from ctrlpy.rest import ApiError, Conflict, Forbidden, Unavailable
from ctrlpy.rest.errors import Unauthorized, origin_of
from ctrlpy.telemetry import tracebacks
from ctrlpy.telemetry.tracebacks import SelfExplanatory, is_expected, leaves


class PassTimeout(TimeoutError, SelfExplanatory):
    """A pass ran past its reconciler's `timeout`."""


class Outdated(Exception):
    """The edits of a pass were dropped because the object had changed. It must run again."""


own_origin: ContextVar[str | None] = ContextVar("own_origin", default=None)
"""The `origin` of the connection to the cluster that holds the reconciled objects."""

_TRACEBACK_AGAIN = 600.0
_LONGEST_RETRY_AFTER = 86_400.0
_RBAC_REFUSAL = re.compile(r"cannot \w+ resource|attempting to grant RBAC permissions")
_STORAGE_FAILURE = re.compile(r"etcdserver: |rpc error: ")


def for_event(error: BaseException) -> str | None:
    """What whoever reads the object may be told. None for a failure that is not about it."""
    causes = [each for each in leaves(error) if not _is_passing(each)]
    texts = (
        tracebacks.text_of(cause)
        if isinstance(cause, SelfExplanatory)
        else f"{type(cause).__name__}; see the operator's log"
        for cause in causes
    )
    return "; ".join(dict.fromkeys(texts)) if causes else None


def asked_delay(error: BaseException) -> float:
    """The seconds that an error asks us to wait. Many SDKs' errors say so too, each in its way."""
    try:
        if isinstance(error, RetryError) and error.delay is not None:
            return max(0.0, seconds(error.delay))
        wait = seconds(getattr(error, "retry_after", None) or 0)
    except Exception:
        return 0.0
    # A server's usual second says less than our backoff does.
    return min(wait, _LONGEST_RETRY_AFTER) if wait > 1 else 0.0


def _is_passing(error: BaseException) -> bool:
    return is_outage(error) or isinstance(error, Conflict | LeadershipLost | Outdated)


def is_remote(error: BaseException) -> bool:
    """Whether it is the trouble of another cluster than the one with the reconciled objects."""
    origin, own = origin_of(error) if isinstance(error, ApiError) else None, own_origin.get()
    return bool(origin and own and origin != own)


def is_outage(error: BaseException) -> bool:
    """Whether the cluster with the reconciled objects is away. Another one's absence is a failure
    like any other, since an Event can tell of it.
    """
    # The server also answers 500 for a broken webhook, or for a patch that it cannot parse.
    failures = (
        each
        for each in tracebacks.chain(error)
        if isinstance(each, Unavailable) and not is_remote(each)
    )
    return any(
        e.code != 429 and (e.code != 500 or _STORAGE_FAILURE.search(e.message)) for e in failures
    )


def is_denial(error: BaseException) -> bool:
    return is_rbac_refusal(error) or isinstance(error, Unauthorized)


def is_rbac_refusal(error: BaseException) -> bool:
    # A quota or a terminating namespace is also Forbidden, but says nothing of the operator.
    return isinstance(error, Forbidden) and bool(_RBAC_REFUSAL.search(str(error)))


def is_terminal(failure: BaseException) -> bool:
    if isinstance(failure, BaseExceptionGroup):
        return all(map(is_terminal, failure.exceptions))
    return isinstance(failure, TerminalError)


class Tracebacks:
    """Tells the first occurrence of a failure from its repeats, which need no traceback."""

    def __init__(self) -> None:
        self._shown_at: dict[object, float] = {}

    def of(self, error: BaseException) -> BaseException | None:
        """What to log as `exc_info`. Failures count as one if they came the same way."""
        if is_expected(error):
            return None
        now = time.monotonic()
        self._shown_at = {
            way: at for way, at in self._shown_at.items() if now - at < _TRACEBACK_AGAIN
        }
        way = tuple(
            (
                type(cause),
                *((frame.f_code, line) for frame, line in traceback.walk_tb(cause.__traceback__)),
            )
            for cause in leaves(error)
        )
        if way in self._shown_at:
            return None
        self._shown_at[way] = now
        return error
