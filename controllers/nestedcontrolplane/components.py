"""The reconcilers of the components. Each issues its leaves, then runs its program."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from controllers.nestedcontrolplane import certificates, objects, programs
from controllers.nestedcontrolplane.clusters import Cluster, cluster_of, is_paused
from controllers.nestedcontrolplane.keyring import Keyring, Waiting
from controllers.nestedcontrolplane.kinds import (
    Component,
    EtcdAddress,
    NestedAPIServer,
    NestedControllerManager,
    NestedControlPlane,
    NestedEtcd,
)
from controllers.nestedcontrolplane.names import ETCD_CLIENT_PORT, Names
from controllers.nestedcontrolplane.triggers import planes_using, watch_inputs
from ctrlpy import (
    Builder,
    OwnershipError,
    Reconciler,
    Request,
    Resource,
    Result,
    TerminalError,
    conditions,
    owners,
    workloads,
)
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ObjectReference, Service

C = TypeVar("C", bound=Component)


@dataclass(frozen=True)
class _Context:
    plane: NestedControlPlane
    cluster: Cluster
    names: Names
    keyring: Keyring


class _ComponentReconciler(Reconciler[C], ABC):
    kind: type[C]
    suffix: ClassVar[str]
    """What follows the Cluster's name in that of the StatefulSet and the Service."""

    def setup(self, builder: Builder) -> None:
        builder.reconciles(self.kind)
        builder.owns(StatefulSet)
        builder.owns(Service)
        builder.watches(NestedControlPlane, self._owned_by)
        watch_inputs(builder, self._concerned_by)

    async def reconcile(self, component: C) -> Result | None:
        context = await self._context(component)
        if context is None:
            return None
        component.status.errors = None
        try:
            await self._check(component, context)
            await self._converge(component, context)
        except Exception as error:
            earlier = component.status.errors or ()
            component.status.errors = [*earlier, conditions.message_for(error)]
            if not isinstance(error, Waiting):
                raise
        finally:
            workload = await self._workload(component, context)
            healthy = bool(workloads.readiness(workload, updated=False, allow_empty=False))
            component.status.healthy = healthy
            component.status.phase = "Ready" if healthy else "Unready"
        if component.spec.channel or component.spec.patches:
            self.events.warning(component, "FieldIgnored", "channel and patches have no effect")
        return context.keyring.next_renewal

    def summary(self, component: C) -> str:
        phase = component.status.phase or "Waiting for a NestedControlPlane"
        return ": ".join([phase, *(component.status.errors or ())])

    @abstractmethod
    async def _converge(self, component: C, context: _Context) -> None: ...

    async def _context(self, component: C) -> _Context | None:
        """None if nothing may be written: it is paused, or has no control plane with a Cluster."""
        owner = owners.controller_of(component)
        if owner is None:
            return None
        plane = await self.client.find(NestedControlPlane, owner.name, component.namespace)
        if plane is None or plane.deleting or not owners.is_controlled_by(component, plane):
            return None
        cluster = await cluster_of(self.client, plane)
        if cluster is None or is_paused(cluster, plane, component):
            return None
        names = Names(cluster.name, plane.namespace)
        return _Context(plane, cluster, names, Keyring(self.client, self.events, plane, names))

    async def _check(self, component: Component, context: _Context) -> None:
        name = context.names.of(self.suffix)
        if context.plane.component_name(type(component)) != component.name:
            raise TerminalError(f"{context.plane} no longer names it; delete it")
        objects.check(component, name)
        # `apply` would refuse too, but only after the leaves of the running Pods were replaced.
        found = await self.client.find(StatefulSet, name, component.namespace)
        if found and not owners.is_controlled_by(found, component):
            raise OwnershipError(f"{found} exists and is not this component's; delete it")

    async def _run(self, component: C, context: _Context, program: programs.Program) -> None:
        names, name = context.names, context.names.of(self.suffix)
        contents = [await context.keyring.read(*file) for file in program.files]
        if program.service_ports:
            service = objects.service(name, names, component, program)
            await self.client.apply(service, owner=component)
        workload = objects.stateful_set(name, names, component, program, contents)
        await self.client.apply(workload, owner=component)

    async def _workload(self, component: C, context: _Context) -> StatefulSet | None:
        name = context.names.of(self.suffix)
        found = await self.client.find(StatefulSet, name, component.namespace)
        return found if found and owners.is_controlled_by(found, component) else None

    async def _owned_by(self, plane: NestedControlPlane) -> list[Request]:
        return await self.client.keys(self.kind, namespace=plane.namespace, owner=plane)

    async def _concerned_by(self, obj: Resource) -> list[Request]:
        planes = await planes_using(self.client, obj)
        return [key for plane in planes for key in await self._owned_by(plane)]


class EtcdReconciler(_ComponentReconciler[NestedEtcd]):
    name = "nestedetcd"
    kind = NestedEtcd
    suffix = "etcd"

    async def _converge(self, etcd: NestedEtcd, context: _Context) -> None:
        names, wanted = context.names, etcd.spec.replicas or 1
        size = await self._founding_size(etcd, context) or wanted
        if size != wanted:
            etcd.status.errors = [
                f"cannot resize etcd from {size} to {wanted}; set spec.replicas back to {size}"
            ]
        for leaf in certificates.etcd_leaves(names, size):
            await context.keyring.ensure_leaf(leaf)
        await self._run(etcd, context, programs.etcd(names, size))
        etcd.status.addresses = [
            EtcdAddress(hostname=names.etcd_host(member), port=ETCD_CLIENT_PORT)
            for member in names.etcd_members(size)
        ]

    async def _founding_size(self, etcd: NestedEtcd, context: _Context) -> int | None:
        # The status goes first: the members' data outlives a scaled or deleted StatefulSet.
        if etcd.status.addresses:
            return len(etcd.status.addresses)
        workload = await self._workload(etcd, context)
        return workload.spec.replicas if workload else None


class APIServerReconciler(_ComponentReconciler[NestedAPIServer]):
    name = "nestedapiserver"
    kind = NestedAPIServer
    suffix = "apiserver"

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        builder.watches(NestedEtcd, self._concerned_by)

    async def _converge(self, server: NestedAPIServer, context: _Context) -> None:
        names, endpoint = context.names, context.cluster.endpoint
        if endpoint is None:
            raise Waiting(f"waiting for spec.controlPlaneEndpoint of Cluster {names.cluster}")
        etcd_urls = await self._etcd_urls(context.plane)
        for leaf in certificates.apiserver_leaves(names, server.name, endpoint.host):
            await context.keyring.ensure_leaf(leaf)
        await self._run(server, context, programs.apiserver(server.spec.replicas or 1, etcd_urls))
        server.status.apiserver_service = ObjectReference(
            api_version="v1", kind="Service", name=names.of(self.suffix), namespace=names.namespace
        )

    async def _etcd_urls(self, plane: NestedControlPlane) -> list[str]:
        name = plane.component_name(NestedEtcd)
        etcd = await self.client.find(NestedEtcd, name, plane.namespace) if name else None
        if not (etcd and owners.is_controlled_by(etcd, plane) and etcd.status.addresses):
            raise Waiting("waiting for the addresses of the control plane's NestedEtcd")
        return [f"https://{each.hostname}:{each.port}" for each in etcd.status.addresses]


class ControllerManagerReconciler(_ComponentReconciler[NestedControllerManager]):
    name = "nestedcontrollermanager"
    kind = NestedControllerManager
    suffix = "controller-manager"

    async def _converge(self, manager: NestedControllerManager, context: _Context) -> None:
        await self._run(manager, context, programs.controller_manager(manager.spec.replicas or 1))
