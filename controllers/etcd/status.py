"""An Etcd's status, as its StatefulSet shows it."""

from controllers.etcd.layout import size_of
from controllers.etcd.models import Etcd, WorkloadReference
from ctrlpy import conditions
from ctrlpy.api.apps_v1 import StatefulSet, StatefulSetStatus
from ctrlpy.workloads import readiness


def report(etcd: Etcd, workload: StatefulSet | None) -> None:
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
    status.ready = bool(readiness(workload)) and min(ready, updated) >= wanted

    # A refused resize changes the spec, but not what a quorum is.
    size = size_of(workload) or wanted
    for name, holds, reasons in (
        ("Ready", ready > size // 2, ("QuorumLost", "Quorate")),
        ("AllMembersReady", ready >= size, ("NotAllMembersReady", "AllMembersReady")),
    ):
        if wanted > 0:
            message = f"{ready} of {size} members are ready"
            conditions.mark(etcd, name, str(holds), reason=reasons[holds], message=message)
        else:
            conditions.mark_false(etcd, name, reason="ScaledToZero", message="scaled to zero")
