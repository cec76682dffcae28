"""Keeps a copy of a shoot's machine objects in its Worker, from where Gardener backs it up."""

from collections.abc import Sequence
from typing import Any

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.names import EXTENSION, PROVIDER
from controllers.providerlocal.operations import is_migrated, operation_of, requested
from controllers.providerlocal.worker.machines import (
    Machine,
    MachineDeployment,
    MachineSet,
    owned_by,
)
from controllers.providerlocal.worker.workers import Worker
from ctrlpy import Builder, Reconciler, Request, Resource


class WorkerStateReconciler(Reconciler[Worker]):
    name = "worker-state"
    concurrency = 5
    # A snapshot of vanishing machines must not land on a Worker that has begun to migrate.
    on_conflict = "rerun"

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.reconciles(Worker, where=lambda worker: worker.spec.type == PROVIDER)
        builder.references(Cluster, lambda worker: [worker.namespace])
        for kind in (Machine, MachineSet, MachineDeployment):
            builder.watches(kind, self._workers)

    async def accepts(self, worker: Worker) -> bool:
        if operation_of(worker) != "Reconcile" or is_migrated(worker):
            return False
        cluster = await self.client.find(Cluster, worker.namespace)
        return bool(cluster and not cluster.failed and requested(worker) != "wait-for-state")

    async def reconcile(self, worker: Worker) -> None:
        worker.status.state = snapshot(
            await self.client.list(MachineDeployment, namespace=worker.namespace),
            await self.client.list(MachineSet, namespace=worker.namespace),
            await self.client.list(Machine, namespace=worker.namespace),
        )

    def summary(self, worker: Worker) -> str:
        saved = (worker.status.state or {}).get("machineDeployments") or {}
        return f"Machines saved: {sum(len(each.get('machines', ())) for each in saved.values())}"

    async def _workers(self, obj: Resource) -> list[Request]:
        return await self.client.keys(Worker, namespace=obj.namespace)


def snapshot(
    deployments: Sequence[MachineDeployment],
    sets: Sequence[MachineSet],
    machines: Sequence[Machine],
) -> dict[str, Any] | None:
    """The lists must be sorted by name. A Machine that never got a machine is left out."""
    real = [each for each in machines if each.metadata.labels.get("node") or each.spec.provider_id]
    states = {}
    for deployment in deployments:
        if own := [each for each in sets if owned_by(each, deployment)]:
            members = [m for m in real if any(owned_by(m, machine_set) for machine_set in own)]
            states[deployment.name] = {
                "replicas": deployment.spec.replicas or 0,
                "machineSets": [_stripped(each) for each in own],
                "machines": [_stripped(each) for each in members],
            }
    return {"machineDeployments": states} if states else None


def _stripped(obj: Resource) -> dict[str, Any]:
    """Without what changes at every heartbeat, or means nothing in another cluster."""
    data = obj.to_dict()
    kept = ("name", "namespace", "labels", "annotations")
    data["metadata"] = {key: value for key, value in data["metadata"].items() if key in kept}
    data.pop("status", None)
    return data
