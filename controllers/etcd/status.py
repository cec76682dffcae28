"""An Etcd's status, as its StatefulSet and its members show it."""

from controllers.etcd.layout import size_of
from controllers.etcd.models import Etcd, EtcdStatus, WorkloadReference
from controllers.etcdmembers.decisions import UNREACHABLE
from controllers.etcdmembers.upkeep import Progress
from ctrlpy import conditions
from ctrlpy.api.apps_v1 import StatefulSet, StatefulSetStatus
from ctrlpy.workloads import readiness

SETTLED = "Settled"
FAILED = "Failed"
_PRUNED = ("lastError", "serviceName", "updatedReplicas")
_NOTHING_TO_DO = "no member needs to be added, removed or restarted"


def failure(etcd: Etcd) -> str | None:
    """etcd-druid's current CRD has no lastError, so the condition says it too."""
    settled = conditions.get(etcd, SETTLED)
    noted = settled.message if settled and settled.reason == FAILED else None
    return etcd.status.last_error or noted


def has_failed(etcd: Etcd) -> bool:
    return failure(etcd) is not None


def spare_pruned(etcd: Etcd, stored: EtcdStatus) -> None:
    """Undo edits that concern only fields which etcd-druid's current CRD lacks.

    The server prunes those, so every pass would write them again. Each report sets
    `updatedReplicas`, so only such a CRD stores one without it.
    """
    blanks = dict.fromkeys(_PRUNED)
    unchanged = etcd.status.to_dict() | blanks == stored.to_dict() | blanks
    if unchanged and stored.updated_replicas is None:
        etcd.status = stored


def is_in_progress(etcd: Etcd) -> bool:
    return conditions.get(etcd, SETTLED) is not None and not conditions.is_true(etcd, SETTLED)


def report(etcd: Etcd, workload: StatefulSet | None, progress: Progress | None = None) -> None:
    if progress:
        state = {"": "True", UNREACHABLE: "Unknown"}.get(progress.reason, "False")
        reason, message = progress.reason or SETTLED, progress.message or _NOTHING_TO_DO
        conditions.mark(etcd, SETTLED, state, reason=reason, message=message)
    status, wanted = etcd.status, etcd.spec.replicas
    seen = workload.status if workload else StatefulSetStatus()
    status.observed_generation = etcd.metadata.generation
    status.etcd = (
        WorkloadReference(api_version=workload.api_version, kind=workload.kind, name=workload.name)
        if workload
        else None
    )
    status.replicas = seen.replicas
    status.current_replicas = seen.current_replicas or 0
    status.ready_replicas = ready = seen.ready_replicas or 0
    status.updated_replicas = updated = seen.updated_replicas or 0
    # During a resize, the quorum is not yet that of the spec.
    size = size_of(workload) or wanted
    complete = min(ready, updated) >= wanted and wanted in (0, size)
    status.ready = bool(readiness(workload)) and complete and not conditions.is_false(etcd, SETTLED)

    # The members' own word goes first, since counting Pods takes a learner for a voter.
    quorate = bool(progress and progress.quorate) or ready > size // 2
    for name, holds, reasons in (
        ("Ready", quorate, ("QuorumLost", "Quorate")),
        ("AllMembersReady", ready >= size, ("NotAllMembersReady", "AllMembersReady")),
    ):
        if wanted > 0:
            message = f"{ready} of {size} members are ready"
            conditions.mark(etcd, name, str(holds), reason=reasons[holds], message=message)
        else:
            conditions.mark_false(etcd, name, reason="ScaledToZero", message="scaled to zero")
