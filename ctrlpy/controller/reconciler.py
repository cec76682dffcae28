"""What the author of a controller writes."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, Literal, TypeVar

from ctrlpy.client import Client
from ctrlpy.controller.builder import Builder
from ctrlpy.controller.naming import give_name
from ctrlpy.controller.summary import summarize
from ctrlpy.events import Events
from ctrlpy.model import Request, Resource
from ctrlpy.telemetry.logs import Logger

T = TypeVar("T", bound=Resource)


def seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)


@dataclass(frozen=True, kw_only=True)
class Result:
    """Asks for another pass, even if nothing changes."""

    requeue_after: float | timedelta
    """In seconds if a number. Zero or less means at once."""


class RetryError(Exception):
    """Fails a pass for an expected reason: it is retried with backoff, and logged in one line."""


class TerminalError(Exception):
    """Fails a pass without a retry: the next one waits for a change."""


class Reconciler(Generic[T]):
    """Brings the world into line with objects of one kind.

    Subclass it as `Reconciler[Widget]`. With `Reconciler[WidgetV2 | WidgetV1]`, the first version
    that the server serves is used. No two passes for one object ever run at once.
    """

    name: str
    """Unique in a manager, and the field manager of this reconciler's writes, so keep it stable.
    Default: the class name in kebab-case, without "Reconciler"."""
    concurrency: int | None = None
    """How many passes may run at once. Default: the manager's."""
    finalizer: str | None = None
    """Added before the first `reconcile`, and removed once `finalize` returns None. Set it to
    None yourself if you have a `finalize` and manage finalizers with the helpers."""
    timeout: float | timedelta = timedelta(minutes=5)
    """A pass that takes longer is cancelled and retried."""
    resync: float | timedelta | None = None
    """Run again this long after a pass that asked for nothing sooner."""
    owned_conditions: Collection[str] = ()
    """Condition types for which this reconciler's edit wins over a concurrent one."""
    on_conflict: Literal["merge", "rerun"] = "merge"
    """If the object changed during a pass: replay the edits on it, or drop them and run again."""
    shardable: bool = True
    """False if passes for different keys must run in one process. With shards, the leader's."""

    # The manager sets these before it calls `setup`.
    client: Client
    """Reads from the cache and writes under `name`. It works once the manager runs."""
    events: Events
    """Records Kubernetes Events."""
    log: Logger
    """A structlog logger whose lines name the controller, the object and the pass."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        give_name(cls, suffix="Reconciler")

    def setup(self, builder: Builder) -> None:
        """Say what else triggers a pass. The reconciled kind is watched in any case."""

    async def accepts(self, obj: T, /) -> bool:
        """False ends the pass before any write, also for an object that is being deleted."""
        return True

    async def reconcile(self, obj: T, /) -> Result | None:
        """Do the work. Edits to `obj` are saved afterwards, also after an exception.

        An exception is retried with backoff, unless it is a `TerminalError`.
        """
        return None

    async def finalize(self, obj: T, /) -> Result | None:
        """Runs instead of `reconcile` for an object being deleted. A `Result` means not done yet.

        If `finalizer` is named, this runs only while the object has it.
        """
        return None

    async def missing(self, request: Request, /) -> Result | None:
        """Runs for a key that has no object. A deletion while the operator is down is not seen."""
        return None

    def summary(self, obj: T, /) -> str:
        """The object's state in a few words, for reports. By default, from its conditions."""
        return summarize(obj)


def overrides(reconciler: Reconciler[Any], method: str) -> bool:
    return getattr(getattr(reconciler, method), "__func__", None) is not getattr(Reconciler, method)
