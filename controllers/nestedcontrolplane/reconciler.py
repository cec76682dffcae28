"""The reconciler of NestedControlPlane: authorities, the kubeconfig, and adopting components."""

from controllers.nestedcontrolplane.clusters import cluster_of, is_paused
from controllers.nestedcontrolplane.keyring import Keyring
from controllers.nestedcontrolplane.kinds import COMPONENT_KINDS, Component, NestedControlPlane
from controllers.nestedcontrolplane.names import Names
from controllers.nestedcontrolplane.status import CONDITIONS, Components, Failure, Step, report
from controllers.nestedcontrolplane.triggers import planes_using, watch_inputs
from ctrlpy import Builder, PatchHelper, Reconciler, Request, Resource, Result, conditions, owners


class ControlPlaneReconciler(Reconciler[NestedControlPlane]):
    name = "nestedcontrolplane"
    finalizer = "nested.controlplane.cluster.x-k8s.io"
    owned_conditions = CONDITIONS

    def setup(self, builder: Builder) -> None:
        watch_inputs(builder, self._planes_for)
        for kind in COMPONENT_KINDS:
            builder.watches(kind, self._planes_for)
            # Some clusters let only those who may delete an object change its owners.
            builder.needs(kind, "patch", "delete")

    async def accepts(self, plane: NestedControlPlane) -> bool:
        cluster = await cluster_of(self.client, plane)
        return not is_paused(cluster, plane) and (cluster is not None or plane.deleting)

    async def reconcile(self, plane: NestedControlPlane) -> Result | None:
        cluster = await cluster_of(self.client, plane)
        if cluster is None:
            return None
        keyring = Keyring(self.client, self.events, plane, Names(cluster.name, plane.namespace))
        endpoint = cluster.endpoint
        step: Step = "certificates"
        try:
            await keyring.ensure_authorities()
            if endpoint:
                step = "kubeconfig"
                await keyring.ensure_kubeconfig(endpoint)
                step = "adoption"
                await self._adopt(plane)
        except Exception as error:
            failure = Failure(step, conditions.message_for(error))
            components = await self._components(plane)
            report(plane, components, has_endpoint=bool(endpoint), failure=failure)
            raise
        report(plane, await self._components(plane), has_endpoint=bool(endpoint))
        return keyring.next_renewal

    async def finalize(self, plane: NestedControlPlane) -> None:
        """The garbage collector removes the rest. The finalizer only lets a pause hold that up."""

    async def _adopt(self, plane: NestedControlPlane) -> None:
        for component in (await self._components(plane)).values():
            if component and not component.deleting and not owners.controller_of(component):
                # A merge could put our reference beside that of a rival who came first.
                helper = PatchHelper(self.client, component, on_conflict="raise")
                owners.set_controller(component, plane)
                await helper.patch()

    async def _components(self, plane: NestedControlPlane) -> Components:
        found: dict[type[Component], Component | None] = {}
        for kind in COMPONENT_KINDS:
            name = plane.component_name(kind)
            found[kind] = await self.client.find(kind, name, plane.namespace) if name else None
        return found

    async def _planes_for(self, obj: Resource) -> list[Request]:
        return [plane.key for plane in await planes_using(self.client, obj)]
