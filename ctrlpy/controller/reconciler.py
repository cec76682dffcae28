"""What the author of a controller writes."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from ctrlpy.client import Client, SyncClient
from ctrlpy.controller.builder import Builder
from ctrlpy.controller.naming import give_name, keep_inherited
from ctrlpy.controller.summary import summarize
from ctrlpy.events import Events
from ctrlpy.model import Request, Resource
from ctrlpy.model.duration import seconds
from ctrlpy.model.generics import as_written
from ctrlpy.telemetry.logs import Logger
from ctrlpy.telemetry.tracebacks import SelfExplanatory

T = TypeVar("T", bound=Resource)


@dataclass(frozen=True, kw_only=True)
class Result:
    """Asks for another pass, even if nothing changes."""

    requeue_after: float | timedelta
    """In seconds if a number. Zero or less means at once."""


class RetryError(Exception, SelfExplanatory):
    """Fails a pass for an expected reason. It is logged in one line, and the pass is retried."""

    delay: float | timedelta | None = None
    """How long to wait before the retry, in seconds if a number. Default: the usual backoff."""

    def __init__(
        self, *args: object, delay: float | timedelta | None = None, **keywords: Any
    ) -> None:
        super().__init__(*args, **keywords)
        if delay is not None:
            if not seconds(delay) >= 0:
                raise ValueError(f"the delay of a retry cannot be {delay}")
            self.delay = delay


class TerminalError(Exception, SelfExplanatory):
    """Fails a pass without a retry: the next one waits for a change."""


class ReconcilerBase(Generic[T]):
    """The settings that `Reconciler` and `SyncReconciler` share."""

    name: str
    """Unique in a manager, and the field manager of this reconciler's writes, so keep it stable.
    Default: the class name in kebab-case, without "Reconciler"."""
    concurrency: int | None = None
    """How many passes may run at once. Default: the manager's."""
    finalizer: str | None = None
    """Added before the first `reconcile`, and removed once `finalize` returns None. Set it to
    None yourself if you have a `finalize` and manage finalizers with the helpers."""
    former_finalizers: Collection[str] = ()
    """Finalizers to retire, such as kopf's or an old name. They are replaced with `finalizer`. An
    object that is already being deleted gets `finalize`, and then loses them."""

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
    events: Events
    """Records Kubernetes Events."""
    log: Logger
    """A structlog logger whose lines name the controller, the object and the pass."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        give_name(cls, suffix="Reconciler")
        keep_inherited(cls, ("lifespan", "former_finalizers"))

    if not TYPE_CHECKING:

        def __class_getitem__(cls, arguments):
            return as_written(super().__class_getitem__(arguments), arguments)

    def setup(self, builder: Builder) -> None:
        """Say what else triggers a pass. The reconciled kind is watched in any case."""

    def summary(self, obj: T, /) -> str:
        """The object's state in a few words, for reports. By default, from its conditions."""
        return summarize(obj)


class Reconciler(ReconcilerBase[T]):
    """Brings the world into line with objects of one kind.

    Subclass it as `Reconciler[Widget]`. With `Reconciler[WidgetV2 | WidgetV1]`, the first version
    that the server serves is used. No two passes for one object ever run at once.
    """

    client: Client
    """Reads from the cache and writes under `name`. It works once the manager runs."""

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        """Open and close what the passes share, such as a pool. Use `@asynccontextmanager`.

        Every replica enters it before its first pass, and leaves it after its last.
        """
        return nullcontext()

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


class SyncReconciler(ReconcilerBase[T]):
    """A `Reconciler` for blocking code. Its hooks are plain functions that run in threads.

    A thread cannot be cancelled. After a timeout, the object gets no other pass until the thread
    has ended, and a shutdown waits for it too.
    """

    client: SyncClient
    """The blocking form of `Reconciler.client`."""

    def lifespan(self) -> AbstractContextManager[object]:
        """Like `Reconciler.lifespan`, with `@contextmanager`. It runs in a thread of its own."""
        return nullcontext()

    def accepts(self, obj: T, /) -> bool:
        """Like `Reconciler.accepts`."""
        return True

    def reconcile(self, obj: T, /) -> Result | None:
        """Like `Reconciler.reconcile`."""
        return None

    def finalize(self, obj: T, /) -> Result | None:
        """Like `Reconciler.finalize`."""
        return None

    def missing(self, request: Request, /) -> Result | None:
        """Like `Reconciler.missing`."""
        return None


AnyReconciler: TypeAlias = Reconciler[Any] | SyncReconciler[Any]


def overrides(reconciler: AnyReconciler, method: str) -> bool:
    base = SyncReconciler if isinstance(reconciler, SyncReconciler) else Reconciler
    return getattr(getattr(reconciler, method), "__func__", None) is not getattr(base, method)


def former_finalizers(reconciler: AnyReconciler) -> Collection[str]:
    """Empty if the class uses that attribute for something else than a list of names."""
    names: object = reconciler.former_finalizers
    if not (
        isinstance(names, list | tuple | set | frozenset) and all(type(n) is str for n in names)
    ):
        return ()
    return [name for name in names if name != reconciler.finalizer]
