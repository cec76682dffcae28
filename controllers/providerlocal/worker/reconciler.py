"""The Worker controller. After a wait a step runs again, and finds its place from what exists."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler, Waiting
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.worker import machinemanager, pools
from controllers.providerlocal.worker.machinemanager import MachineManager
from controllers.providerlocal.worker.machines import (
    CREDENTIALS_FINALIZERS,
    MANAGER_FINALIZER,
    Machine,
    MachineClass,
    MachineDeployment,
    MachineSet,
)
from controllers.providerlocal.worker.pools import CLASS_SECRET_LABELS, PoolPlan
from controllers.providerlocal.worker.workers import DeploymentBounds, Worker
from ctrlpy import (
    Builder,
    Resource,
    RetryError,
    finalizers,
    ignore_not_found,
    predicates,
    workloads,
)
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Secret

_FORCE_DELETION = {"force-deletion": "True"}


class WorkerReconciler(ExtensionReconciler[Worker]):
    name = "worker"
    finalizer = "extensions.gardener.cloud/worker"
    kind = Worker
    concurrency = 5
    migration_drops_all_finalizers = False
    stuck_after = timedelta(minutes=2)

    def __init__(self, options: ProviderLocalOptions, images: Mapping[str, str]) -> None:
        super().__init__(options)
        self._images = images

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        machinemanager.declare(builder)
        builder.watches(Deployment, self.of_same_shoot, labels=machinemanager.LABELS)
        builder.watches(MachineDeployment, self.of_same_shoot)
        for kind in (Machine, MachineSet, MachineClass, ManagedResource):
            builder.watches(kind, self.of_same_shoot, when=predicates.generation_changed)
        builder.needs(MachineDeployment, "apply", "delete")
        builder.needs(MachineClass, "apply", "delete")
        builder.needs(MachineSet, "delete")
        builder.needs(Machine, "patch")
        builder.needs(Secret, "get", "list")

    async def on_reconcile(self, worker: Worker, cluster: Cluster) -> None:
        plans = pools.plan(worker, cluster)
        manager = MachineManager(self.client, self._images, cluster)
        machines_exist = bool(await self.client.keys(Machine, namespace=worker.namespace))
        needed = machinemanager.is_needed(cluster, machines_exist=machines_exist)
        await manager.deploy(replicas=int(needed))
        running = await self.client.find(Deployment, machinemanager.NAME, worker.namespace)
        if needed and not workloads.readiness(running):
            raise Waiting(f"the rollout of {machinemanager.NAME}")

        if cluster.hibernating:
            await self._scale_autoscaler(worker, 0)
            await self._force_deletion(worker)
        await self._write_classes(plans)
        deployments = [await self._write_deployment(plan) for plan in plans]
        _report(worker, plans)
        await self._await_machines(worker, cluster, deployments, manager)

        await self._delete_deployments(worker, keep=[plan.name for plan in plans])
        await self._delete_classes(worker, keep=[plan.class_name for plan in plans])
        if cluster.hibernating:
            await manager.deploy(replicas=0)
        else:
            await self._scale_autoscaler(worker, 1)

    async def on_delete(self, worker: Worker, cluster: Cluster) -> None:
        manager = MachineManager(self.client, self._images, cluster)
        # A machine cannot be deleted without its class, so the classes go after the last one.
        if await self._exist(worker, MachineDeployment, MachineSet, Machine):
            await manager.deploy(replicas=1)
            plans = pools.plan(worker, cluster, skip_unknown_images=True)
            await self._write_classes(plans, leaving=True)
            deployments = await self.client.list(MachineDeployment, namespace=worker.namespace)
            if not all(each.deleting for each in deployments) and not await self._held(worker):
                raise Waiting(f"{machinemanager.NAME} to put its finalizer on the credentials")
            await self._force_deletion(worker)
            await self._delete_deployments(worker, keep=())
            if await self._exist(worker, MachineSet, Machine):
                raise Waiting("all Machines and MachineSets to be deleted")

        await self._delete_classes(worker, keep=())
        if await self._exist(worker, MachineClass) or await self._held(worker):
            await manager.deploy(replicas=1)
            raise Waiting(f"{machinemanager.NAME} to release the classes and the credentials")
        await manager.remove()

    async def _write_classes(self, plans: Sequence[PoolPlan], *, leaving: bool = False) -> None:
        for plan in plans:
            try:
                user_data = await self._user_data(plan)
            except RetryError:
                if not leaving:
                    raise
                # Deleting a machine takes its class's Secret, but not the user data in it.
                user_data = b""
            await self.client.apply(plan.class_secret(user_data))
            await self.client.apply(plan.machine_class())

    async def _user_data(self, plan: PoolPlan) -> bytes:
        pool, namespace = plan.pool, plan.worker.namespace
        if not (source := pool.user_data_secret_ref):
            if pool.user_data is None:
                raise RetryError(f"pool {pool.name} needs userDataSecretRef or userData")
            return pool.user_data
        secret = await self.client.find(Secret, source.name, namespace) if source.name else None
        if secret is None or source.key not in secret.data:
            raise RetryError(
                f"pool {pool.name} takes its user data from the key {source.key!r} of the Secret "
                f"{namespace}/{source.name}; create it, or correct userDataSecretRef"
            )
        return secret.data[source.key]

    async def _write_deployment(self, plan: PoolPlan) -> MachineDeployment:
        old = await self.client.find(MachineDeployment, plan.name, plan.worker.namespace)
        if old and old.deleting:
            raise Waiting(f"the old {old} to go, to create it again")
        return await self.client.apply(plan.deployment(old.spec.replicas if old else None))

    async def _await_machines(
        self,
        worker: Worker,
        cluster: Cluster,
        deployments: Sequence[MachineDeployment],
        manager: MachineManager,
    ) -> None:
        sets = await self.client.list(MachineSet, namespace=worker.namespace)
        failures = [failure for each in deployments for failure in each.failures]
        if cluster.hibernating:
            late = [each for each in deployments if each.status.replicas]
        else:
            late = [each for each in deployments if not pools.is_rolled_out(each, sets)]
        last = worker.status.last_operation
        failing = failures or (last and last.state == "Error")
        if failing and any(self._is_stuck(each, sets) for each in late):
            await manager.restart(older_than=self.stuck_after)
        if failures:
            raise RetryError("; ".join(failures))
        if late:
            raise Waiting(f"the machines of {', '.join(each.name for each in late)}")

    def _is_stuck(self, deployment: MachineDeployment, sets: Sequence[MachineSet]) -> bool:
        created = deployment.metadata.creation_timestamp
        return (
            finalizers.has(deployment, MANAGER_FINALIZER)
            and bool(created and datetime.now(UTC) - created >= self.stuck_after)
            and not pools.has_current_set(deployment, sets)
        )

    async def _delete_deployments(self, worker: Worker, *, keep: Collection[str]) -> None:
        for each in await self.client.list(MachineDeployment, namespace=worker.namespace):
            if each.name not in keep and not each.deleting:
                await self.client.delete(each)
        remaining = await self.client.keys(MachineDeployment, namespace=worker.namespace)
        if any(key.name not in keep for key in remaining):
            raise Waiting("the unwanted MachineDeployments to be deleted")

    async def _delete_classes(self, worker: Worker, *, keep: Collection[str]) -> None:
        """With them go their Secrets and their empty MachineSets."""
        namespace = worker.namespace
        for machine_set in await self.client.list(MachineSet, namespace=namespace):
            empty = not machine_set.spec.replicas and not machine_set.status.replicas
            if empty and machine_set.spec.template.spec.class_.name not in keep:
                await self.client.delete(machine_set)
        classes = await self.client.list(MachineClass, namespace=namespace)
        secrets = await self.client.list(Secret, namespace=namespace, labels=CLASS_SECRET_LABELS)
        for obj in (*classes, *secrets):
            if obj.name not in keep and not obj.deleting:
                await self.client.delete(obj)

    async def _force_deletion(self, worker: Worker) -> None:
        """Machines with this label are not drained first."""
        for machine in await self.client.list(Machine, namespace=worker.namespace):
            if not _FORCE_DELETION.items() <= machine.metadata.labels.items():
                with ignore_not_found():
                    await self.client.patch(machine, {"metadata": {"labels": _FORCE_DELETION}})

    async def _scale_autoscaler(self, worker: Worker, replicas: int) -> None:
        if any(pool.maximum > pool.minimum for pool in worker.spec.pools):
            found = await self.client.live.find(Deployment, "cluster-autoscaler", worker.namespace)
            if found and found.spec.replicas != replicas:
                await self.client.patch(found, {"spec": {"replicas": replicas}})

    async def _exist(self, worker: Worker, *kinds: type[Resource]) -> bool:
        return any([await self.client.keys(kind, namespace=worker.namespace) for kind in kinds])

    async def _held(self, worker: Worker) -> bool:
        """Whether machine-controller-manager has its finalizer on the credentials."""
        ref = worker.spec.secret_ref
        secret = await self.client.find(Secret, ref.name, ref.namespace or worker.namespace)
        return bool(secret and CREDENTIALS_FINALIZERS.intersection(secret.metadata.finalizers))


def _report(worker: Worker, plans: Sequence[PoolPlan]) -> None:
    status, last = worker.status, worker.status.last_operation
    bounds = [
        DeploymentBounds(name=plan.name, minimum=plan.pool.minimum, maximum=plan.pool.maximum)
        for plan in plans
    ]
    # Gardener waits for a new time in every operation, but a mere poll must cost no write.
    stamp = status.machine_deployments_last_update_time
    current = stamp and last and stamp >= last.last_update_time
    if not current or bounds != status.machine_deployments:
        status.machine_deployments_last_update_time = datetime.now(UTC).replace(microsecond=0)
    status.machine_deployments = bounds
    status.provider_status = pools.provider_status(plans)
