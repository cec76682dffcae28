"""Gardener's contract with an extension, as a reconciler to which each kind adds its steps."""

from datetime import UTC, datetime, timedelta
from typing import ClassVar, TypeVar

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.extensions import (
    GROUP,
    ExtensionObject,
    LastError,
    LastOperation,
    Operation,
)
from controllers.providerlocal.names import EXTENSION, PROVIDER
from controllers.providerlocal.operations import (
    ANNOTATION,
    is_due,
    is_migrated,
    operation_of,
    requested,
)
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import (
    Builder,
    Conflict,
    NotFound,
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
    """Keeps the annotation, the finalizer and `lastOperation`. Subclasses write the `on_` steps."""

    kind: type[E]
    extension_type: str = PROVIDER
    migration_drops_all_finalizers: ClassVar[bool] = True
    follows_spec_on_request: ClassVar[bool] = True
    """Whether `--ignore-operation-annotation` applies."""
    reconcile_requests: ClassVar[tuple[str, ...]] = ("reconcile",)
    """The annotation's values that ask for a plain reconcile."""
    repeat_after: ClassVar[timedelta | None] = None
    """Reconcile unasked once the last success is this old."""

    # `own_finalizer` comes and goes with Gardener's operations, not with the object.
    finalizer = None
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

    @property
    def own_finalizer(self) -> str:
        return f"{GROUP}/{self.name}"

    def cluster_name(self, obj: E, /) -> str:
        return obj.namespace

    def needs_cluster(self, obj: E, /) -> bool:
        """If not, and there is none, the steps get a blank one."""
        return True

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.reconciles(self.kind, where=lambda obj: obj.spec.type == self.extension_type)
        builder.index(self.kind, self._cluster_names)
        builder.watches(Cluster, self.of_same_shoot)

    async def of_same_shoot(self, other: Resource) -> list[Request]:
        """A map function for `builder.watches`, to end a wait early."""
        shoot = other.namespace or other.name
        return await self.client.keys(self.kind, index=(self._cluster_names, shoot))

    def is_in_force(self, obj: E, /) -> bool:
        """Whether what the object stands for may exist, and is meant to stay."""
        leaving = obj.deleting or operation_of(obj) == "Migrate" or is_migrated(obj)
        return finalizers.has(obj, self.own_finalizer) and not leaving

    async def reconcile(self, obj: E, /) -> Result | None:
        if result := await self._operate(obj):
            return result
        left = self._until_repeat(obj)
        return Result(requeue_after=left) if left is not None and left > 0 else None

    async def finalize(self, obj: E, /) -> Result | None:
        return await self._operate(obj)

    def summary(self, obj: E, /) -> str:
        last = obj.status.last_operation
        return last.description if last else "Not started"

    async def _operate(self, obj: E) -> Result | None:
        cluster = await self._cluster(obj) if self._is_due(obj) else None
        if cluster is None or cluster.failed:
            return None
        asked_anew = requested(obj) in self.reconcile_requests
        if asked_anew:
            del obj.metadata.annotations[ANNOTATION]
        if (operation := self._operation(obj)) is None:
            return None
        try:
            await self._begin(obj, operation, asked_anew=asked_anew)
        except (Conflict, NotFound):
            return Result(requeue_after=0)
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

    def _cluster_names(self, obj: E) -> list[str]:
        return [self.cluster_name(obj)]

    async def _cluster(self, obj: E) -> Cluster | None:
        name = self.cluster_name(obj)
        if name and (cluster := await self.client.find(Cluster, name)):
            return cluster
        if not self.needs_cluster(obj):
            return Cluster()
        self.log.info("waiting for the Cluster", cluster=name)
        return None

    def _is_due(self, obj: E) -> bool:
        on_spec_change = self.follows_spec_on_request and self.options.ignore_operation_annotation
        if is_due(obj, on_spec_change=on_spec_change):
            return True
        left = self._until_repeat(obj)
        return left is not None and left <= 0

    def _until_repeat(self, obj: E) -> float | None:
        last = obj.status.last_operation
        if not (last and self.repeat_after) or requested(obj) == "wait-for-state":
            return None
        return (last.last_update_time + self.repeat_after - _now()).total_seconds()

    def _operation(self, obj: E) -> Operation | None:
        operation, held = operation_of(obj), finalizers.has(obj, self.own_finalizer)
        if is_migrated(obj) and operation not in ("Migrate", "Restore"):
            # Success is saved before the finalizer goes, so a migration can be cut short there.
            return "Migrate" if held else None
        return None if operation == "Delete" and not held else operation

    async def _begin(self, obj: E, operation: Operation, *, asked_anew: bool) -> None:
        """Status is saved first, so the request is on record before its annotation goes."""
        last = obj.status.last_operation
        if asked_anew or last is None or last.type != operation or last.state == "Succeeded":
            obj.status.last_operation = None
            _report(obj, operation, "Processing", f"{operation} is in progress")
        if operation not in ("Delete", "Migrate") and not obj.deleting:
            finalizers.add(obj, self.own_finalizer)
        await PatchHelper(self.client, obj, on_conflict="raise").patch()

    def _finish(self, obj: E, operation: Operation) -> None:
        _report(obj, operation, "Succeeded", f"{operation} succeeded")
        obj.status.last_error = None
        if operation == "Migrate" and self.migration_drops_all_finalizers:
            obj.metadata.finalizers.clear()
        elif operation in ("Delete", "Migrate"):
            finalizers.remove(obj, self.own_finalizer)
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
