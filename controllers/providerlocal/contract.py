"""Gardener's contract with an extension, as a reconciler to which each kind adds its steps."""

from datetime import UTC, datetime, timedelta
from typing import ClassVar, TypeVar

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.extensions import (
    ExtensionObject,
    LastError,
    LastOperation,
    Operation,
)
from controllers.providerlocal.names import EXTENSION, PROVIDER
from controllers.providerlocal.operations import (
    ANNOTATION,
    is_due,
    is_leaving,
    is_migrated,
    operation_of,
    requested,
)
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import (
    Builder,
    PatchHelper,
    Reconciler,
    Request,
    Resource,
    Result,
    conditions,
    finalizers,
)

E = TypeVar("E", bound=ExtensionObject)

_PROGRESS = {"Processing": 1, "Error": 50, "Succeeded": 100}


class Waiting(Exception):
    """Raised by a step that cannot go on yet. The step runs again from its start.

    Args:
        what: Completes "Waiting for". The patience starts anew whenever this text changes.
        poll: Seconds until the next pass, unless a watch brings it sooner.
        patience: Seconds after which the operation shows as an error. Polling goes on.
    """

    def __init__(self, what: str, *, poll: float = 5, patience: float = 300) -> None:
        super().__init__(what)
        self.poll = poll
        self.patience = timedelta(seconds=patience)


class ExtensionReconciler(Reconciler[E]):
    """Keeps the annotation and `lastOperation`. Subclasses write the `on_` steps."""

    kind: type[E]
    finalizer: str
    extension_type: str = PROVIDER
    migration_drops_all_finalizers: ClassVar[bool] = True
    reconcile_requests: ClassVar[tuple[str, ...]] = ("reconcile",)
    """The annotation's values that ask for a plain reconcile."""

    # A merge could remove an annotation that Gardener has changed meanwhile, and lose its request.
    on_conflict = "rerun"

    def __init__(self, options: ProviderLocalOptions) -> None:
        self.options = options

    async def on_reconcile(self, obj: E, cluster: Cluster, /) -> None:
        raise NotImplementedError

    async def on_delete(self, obj: E, cluster: Cluster, /) -> None:
        raise NotImplementedError

    async def on_migrate(self, obj: E, cluster: Cluster, /) -> None:
        await self.on_delete(obj, cluster)

    async def on_restore(self, obj: E, cluster: Cluster, /) -> None:
        await self.on_reconcile(obj, cluster)

    def cluster_name(self, obj: E, /) -> str:
        return obj.namespace

    def needs_cluster(self, obj: E, /) -> bool:
        """If not, and there is none, the steps get a blank one."""
        return True

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.reconciles(self.kind, where=lambda obj: obj.spec.type == self.extension_type)
        builder.adds_finalizer(where=self._is_staying)
        builder.references(Cluster, lambda obj: [self.cluster_name(obj)])

    async def of_same_shoot(self, other: Resource) -> list[Request]:
        """A map function for `builder.watches`, to end a wait early."""
        return await self.client.keys(self.kind, namespace=other.namespace)

    def is_in_force(self, obj: E, /) -> bool:
        """Whether what the object stands for may exist, and is meant to stay."""
        return finalizers.has(obj, self.finalizer) and not is_leaving(obj)

    def is_due(self, obj: E, /) -> bool:
        return is_due(obj, on_spec_change=self.options.ignore_operation_annotation)

    async def accepts(self, obj: E, /) -> bool:
        if requested(obj) == "wait-for-state":
            return False
        cluster = await self._cluster(obj)
        return cluster is not None and not cluster.failed

    async def reconcile(self, obj: E, /) -> Result | None:
        return await self._operate(obj) if self.is_due(obj) else None

    async def finalize(self, obj: E, /) -> Result | None:
        return await self._operate(obj)

    def summary(self, obj: E, /) -> str:
        last = obj.status.last_operation
        return last.description if last else "Not started"

    async def _operate(self, obj: E) -> Result | None:
        asked_anew = requested(obj) in self.reconcile_requests
        if asked_anew:
            del obj.metadata.annotations[ANNOTATION]
        operation = operation_of(obj)
        if is_migrated(obj) and operation not in ("Migrate", "Restore"):
            # Success is saved before the finalizer goes, so a migration can be cut short there.
            if not finalizers.has(obj, self.finalizer):
                return None
            operation = "Migrate"
        if (cluster := await self._cluster(obj)) is None:
            return Result(requeue_after=0)
        await self._begin(obj, operation, asked_anew=asked_anew)
        steps = {"Delete": self.on_delete, "Migrate": self.on_migrate, "Restore": self.on_restore}
        try:
            await steps.get(operation, self.on_reconcile)(obj, cluster)
        except Waiting as waiting:
            _report_wait(obj, operation, waiting)
            return Result(requeue_after=waiting.poll)
        except Exception as error:
            _report_error(obj, operation, conditions.message_for(error))
            raise
        self._finish(obj, operation)
        return None

    async def _cluster(self, obj: E) -> Cluster | None:
        name = self.cluster_name(obj)
        if name and (cluster := await self.client.find(Cluster, name)):
            return cluster
        if not self.needs_cluster(obj):
            return Cluster()
        self.log.info("waiting for the Cluster", cluster=name)
        return None

    def _is_staying(self, obj: E) -> bool:
        """A migration takes the finalizer away, and only a restore brings it back."""
        operation = "Reconcile" if requested(obj) in self.reconcile_requests else operation_of(obj)
        return operation == "Restore" or not (operation == "Migrate" or is_migrated(obj))

    async def _begin(self, obj: E, operation: Operation, *, asked_anew: bool) -> None:
        """Status is saved first, so the request is on record before its annotation goes."""
        last = obj.status.last_operation
        if asked_anew or last is None or last.type != operation or last.state == "Succeeded":
            obj.status.last_operation = None
            _report(obj, operation, "Processing", f"{operation} is in progress")
        await PatchHelper(self.client, obj).patch()

    def _finish(self, obj: E, operation: Operation) -> None:
        _report(obj, operation, "Succeeded", f"{operation} succeeded")
        obj.status.last_error = None
        if operation == "Migrate" and self.migration_drops_all_finalizers:
            obj.metadata.finalizers.clear()
        elif operation == "Migrate":
            finalizers.remove(obj, self.finalizer)
        if requested(obj) == operation.lower():
            del obj.metadata.annotations[ANNOTATION]


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _report(obj: ExtensionObject, operation: Operation, state: str, description: str) -> None:
    """Repeating a report changes nothing, so polls and retries cost no write."""
    last = obj.status.last_operation
    if not last or (last.type, last.state, last.description) != (operation, state, description):
        obj.status.last_operation = LastOperation(
            type=operation,
            state=state,
            progress=_PROGRESS[state],
            description=description,
            last_update_time=_now(),
        )
    if state != "Processing":
        obj.status.observed_generation = obj.metadata.generation


def _report_error(obj: ExtensionObject, operation: Operation, problem: str) -> None:
    description = f"{operation} failed: {problem}"
    _report(obj, operation, "Error", description)
    if not obj.status.last_error or obj.status.last_error.description != description:
        obj.status.last_error = LastError(description=description, last_update_time=_now())


def _report_wait(obj: ExtensionObject, operation: Operation, waiting: Waiting) -> None:
    last = obj.status.last_operation
    assert last is not None
    description, overdue = f"Waiting for {waiting}", f"still waiting for {waiting}"
    expired = last.description == description and _now() - last.last_update_time >= waiting.patience
    if expired or last.description.endswith(overdue):
        _report_error(obj, operation, overdue)
    else:
        _report(obj, operation, "Processing", description)
