"""What a sandbox has in place of machine-controller-manager."""

from controllers.providerlocal.worker.machines import (
    MANAGER_FINALIZER,
    Machine,
    MachineClass,
    MachineCondition,
    MachineDeployment,
    MachineDeploymentStatus,
    MachineSet,
    MachineSetSpec,
)
from ctrlpy import Builder, ObjectMeta, Reconciler, finalizers
from ctrlpy.api.core_v1 import Secret


class MachineControllerStandIn(Reconciler[MachineDeployment]):
    """Plays Gardener's machine-controller-manager: it reports machines, but none runs."""

    name = "sandbox-machine-controller-manager"
    finalizer = MANAGER_FINALIZER
    # Deployments share their credentials, which the last one releases.
    concurrency = 1

    def setup(self, builder: Builder) -> None:
        builder.owns(MachineSet)
        builder.caches(Machine)
        builder.needs(Machine, "apply", "delete")
        builder.needs(Machine, "patch", subresource="status")
        builder.needs(MachineClass, "get")
        builder.needs(Secret, "get", "patch")

    async def reconcile(self, deployment: MachineDeployment) -> None:
        if secret := await self._credentials(deployment):
            await finalizers.hold(self.client, secret, MANAGER_FINALIZER)
        spec, replicas = deployment.spec, deployment.spec.replicas or 0
        wanted = MachineSet(
            metadata=ObjectMeta(name=spec.template.spec.class_.name),
            spec=MachineSetSpec(replicas=replicas, selector=spec.selector, template=spec.template),
        )
        current = await self.client.apply(wanted, owner=deployment)
        await self._scale(current, replicas)
        await self._remove_sets(deployment, keep=current.name)
        deployment.status = MachineDeploymentStatus(
            observed_generation=deployment.metadata.generation or 0,
            replicas=replicas,
            updated_replicas=replicas,
            ready_replicas=replicas,
            available_replicas=replicas,
            conditions=[MachineCondition(type="Available", status="True", reason="StandIn")],
        )

    async def finalize(self, deployment: MachineDeployment) -> None:
        await self._remove_sets(deployment, keep=None)
        remaining = await self.client.keys(MachineDeployment, namespace=deployment.namespace)
        if remaining == [deployment.key] and (secret := await self._credentials(deployment)):
            await finalizers.release(self.client, secret, MANAGER_FINALIZER)

    async def _remove_sets(self, deployment: MachineDeployment, *, keep: str | None) -> None:
        for machine_set in await self.client.list(MachineSet, owner=deployment):
            if machine_set.name != keep:
                await self._scale(machine_set, 0)
                await self.client.delete(machine_set)

    async def _scale(self, machine_set: MachineSet, replicas: int) -> None:
        template = machine_set.spec.template
        missing = {f"{machine_set.name}-{number}" for number in range(replicas)}
        for machine in await self.client.list(Machine, owner=machine_set):
            if machine.name not in missing:
                await self.client.delete(machine)
            elif machine.status.current_status.phase:
                missing.remove(machine.name)
        for name in sorted(missing):
            machine = Machine(
                metadata=ObjectMeta(name=name, labels=template.metadata.labels or {}),
                spec=template.spec.model_copy(update={"provider_id": name}),
            )
            machine = await self.client.apply(machine, owner=machine_set)
            running = {"status": {"currentStatus": {"phase": "Running"}}}
            await self.client.patch(machine, running, subresource="status")

    async def _credentials(self, deployment: MachineDeployment) -> Secret | None:
        class_name = deployment.spec.template.spec.class_.name
        machine_class = await self.client.find(MachineClass, class_name, deployment.namespace)
        if machine_class and (ref := machine_class.credentials_secret_ref) and ref.name:
            return await self.client.find(Secret, ref.name, ref.namespace or deployment.namespace)
        return None
