"""The reconcilers of the components. Each issues its leaves, then runs its program."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from controllers.etcdmembers import objects as member_objects
from controllers.etcdmembers import upkeep
from controllers.etcdmembers.decisions import UNREACHABLE
from controllers.etcdmembers.gateway import Credentials
from controllers.etcdmembers.record import Record
from controllers.etcdmembers.upkeep import Progress, Upkeep
from controllers.nestedcontrolplane import certificates, objects, programs
from controllers.nestedcontrolplane.certificates import CERT, KEY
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
    ObjectMeta,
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
from ctrlpy.api.core_v1 import ConfigMap, ObjectReference, Pod, Service

C = TypeVar("C", bound=Component)

_MEMBERS = "component-name"


@dataclass(frozen=True)
class _Context:
    plane: NestedControlPlane
    cluster: Cluster
    names: Names
    keyring: Keyring

    async def contents(self, program: programs.Program) -> list[bytes]:
        return [await self.keyring.read(*file) for file in program.files]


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
        component.status.errors = result = None
        try:
            await self._check(component, context)
            result = await self._converge(component, context)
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
        return result or context.keyring.next_renewal

    def summary(self, component: C) -> str:
        phase = component.status.phase or "Waiting for a NestedControlPlane"
        return ": ".join([phase, *(component.status.errors or ())])

    @abstractmethod
    async def _converge(self, component: C, context: _Context) -> Result | None:
        """A result is for a pass that is needed sooner than any renewal."""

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

    async def _expose(self, component: C, context: _Context, program: programs.Program) -> None:
        service = objects.service(context.names.of(self.suffix), context.names, component, program)
        await self.client.apply(service, owner=component)

    async def _render(
        self, component: C, context: _Context, program: programs.Program
    ) -> StatefulSet:
        names, contents = context.names, await context.contents(program)
        return objects.stateful_set(names.of(self.suffix), names, component, program, contents)

    async def _sibling(self, context: _Context, suffix: str) -> StatefulSet | None:
        return await self.client.find(
            StatefulSet, context.names.of(suffix), context.plane.namespace
        )

    def _watch_sibling(self, builder: Builder, kind: type[Component], suffix: str) -> None:
        async def concerned_by(workload: StatefulSet) -> list[Request]:
            owner = owners.controller_of(workload)
            found = await self.client.find(kind, owner.name, workload.namespace) if owner else None
            return await self._concerned_by(found) if found else []

        builder.watches(kind, self._concerned_by)
        builder.watches(
            StatefulSet, concerned_by, where=lambda each: each.name.endswith(f"-{suffix}")
        )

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

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        builder.owns(ConfigMap)
        builder.watches(Pod, _component_of, labels=_MEMBERS)
        self._watch_sibling(builder, NestedAPIServer, "apiserver")
        upkeep.declare(builder)

    async def _converge(self, etcd: NestedEtcd, context: _Context) -> Result | None:
        names, site, wanted = context.names, context.names.etcd_site, etcd.spec.replicas or 1
        credentials = functools.partial(_credentials, context.keyring)
        members = Upkeep(
            self.client, self.events, etcd, site, labels=_MEMBERS, credentials=credentials
        )
        current = await self._workload(etcd, context)
        found = await self._record(etcd, current, names) or await members.first_record(wanted)
        for leaf in certificates.etcd_leaves(names, max(found.size, wanted)):
            await context.keyring.ensure_leaf(leaf)
        decision = await members.plan(current, found.but(peer_tls=True), wanted)
        record = decision.record
        program = programs.etcd(names, record.size, (record.image or "").partition("/etcd:")[2])
        workload = await self._render(etcd, context, program)
        members.check_image(objects.container_of(workload).image or "", record)
        await self._expose(etcd, context, program)
        # The first release's Pods would all become outdated, and none could be restarted.
        inherited = current and not Record.of(current) and objects.runs_the_same(current, workload)
        if inherited and members.is_out_of_reach(wanted):
            progress = Progress()
        else:
            workload = await self._store(etcd, names, record, current, workload)
            progress = await members.carry_out(decision, workload, hold=await self._hold(context))
        idle = record.size == wanted and workloads.readiness(workload)
        if progress.reason and not (progress.reason == UNREACHABLE and idle):
            etcd.status.errors = [progress.message]
        etcd.status.addresses = [
            EtcdAddress(hostname=names.etcd_host(member), port=ETCD_CLIENT_PORT)
            for member in names.etcd_members(record.size)
        ]
        return progress.result

    async def _record(
        self, etcd: NestedEtcd, current: StatefulSet | None, names: Names
    ) -> Record | None:
        settings = await self.client.find(ConfigMap, names.of(self.suffix), names.namespace)
        ours = settings if settings and owners.is_controlled_by(settings, etcd) else None
        if record := Record.of(ours, current):
            return record
        # The first release kept the size in the status, which outlives a scaled StatefulSet.
        if size := len(etcd.status.addresses) or (current and current.spec.replicas):
            image = objects.container_of(current).image if current else None
            return Record(size=size, phase="Unconfirmed", image=image)
        return None

    async def _store(
        self,
        etcd: NestedEtcd,
        names: Names,
        record: Record,
        current: StatefulSet | None,
        wanted: StatefulSet,
    ) -> StatefulSet:
        metadata = ObjectMeta(name=wanted.name, labels=names.labels, annotations=record.annotations)
        settings = record.bootstrap(names.etcd_site, record.joiner)
        await self.client.apply(ConfigMap(metadata=metadata, data=settings), owner=etcd)
        await upkeep.stop_rolling_updates(self.client, current)
        member_objects.prepare(wanted, names.etcd_site, record)
        return await self.client.apply(wanted, owner=etcd)

    async def _hold(self, context: _Context) -> str:
        servers = await self._sibling(context, "apiserver")
        # API servers that are all down may be waiting for etcd.
        if servers and servers.status.ready_replicas and _is_rolling(servers):
            return f"waiting for {servers} to finish its rollout"
        return ""


class APIServerReconciler(_ComponentReconciler[NestedAPIServer]):
    name = "nestedapiserver"
    kind = NestedAPIServer
    suffix = "apiserver"

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        self._watch_sibling(builder, NestedEtcd, "etcd")

    async def _converge(self, server: NestedAPIServer, context: _Context) -> None:
        names, endpoint = context.names, context.cluster.endpoint
        if endpoint is None:
            raise Waiting(f"waiting for spec.controlPlaneEndpoint of Cluster {names.cluster}")
        etcd_urls = await self._etcd_urls(context.plane)
        for leaf in certificates.apiserver_leaves(names, server.name, endpoint.host):
            await context.keyring.ensure_leaf(leaf)
        program = programs.apiserver(server.spec.replicas or 1, etcd_urls)
        await self._expose(server, context, program)
        wanted = await self._render(server, context, program)
        if current := await self._workload(server, context):
            # The first release's Pods are not restarted for the sake of the newer flags alone.
            older = programs.apiserver(program.replicas, etcd_urls, drains=False)
            if _starts_the_same(current, plain := await self._render(server, context, older)):
                wanted = plain
            elif not _starts_the_same(current, wanted):
                await self._await_etcd(context, current)
        await self.client.apply(wanted, owner=server)
        server.status.apiserver_service = ObjectReference(
            api_version="v1", kind="Service", name=names.of(self.suffix), namespace=names.namespace
        )

    async def _await_etcd(self, context: _Context, servers: StatefulSet) -> None:
        """API servers are restarted only after etcd, with which they share a certificate."""
        etcd = await self._sibling(context, "etcd")
        # etcd waits for a rollout that has begun, and this change may be what mends it.
        if etcd is None or _is_rolling(servers):
            return
        # etcd's reconciler may have yet to see a renewed Secret.
        latest = objects.checksum(await context.contents(programs.etcd(context.names, 1)))
        record = Record.of(etcd)
        changing = record is not None and record.phase == "Changing"
        if objects.checksum_of(etcd) != latest or changing or not workloads.readiness(etcd):
            raise Waiting(f"waiting for {etcd} to be up to date and healthy before a restart")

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
        program = programs.controller_manager(manager.spec.replicas or 1)
        await self.client.apply(await self._render(manager, context, program), owner=manager)


def _component_of(pod: Pod) -> list[Request]:
    return [Request(pod.metadata.labels[_MEMBERS], pod.namespace)]


async def _credentials(keyring: Keyring, _pod: Pod) -> Credentials:
    files = ("etcd", CERT), ("etcd-health-client", CERT), ("etcd-health-client", KEY)
    return Credentials(*[await keyring.read(*file) for file in files])


def _is_rolling(workload: StatefulSet) -> bool:
    status = workload.status
    observed = status.observed_generation == workload.metadata.generation
    return not observed or status.current_revision != status.update_revision


def _starts_the_same(current: StatefulSet, wanted: StatefulSet) -> bool:
    """Whether the Pods have the same flags and the same Secrets."""
    flags = objects.container_of(current).args == objects.container_of(wanted).args
    return flags and objects.checksum_of(current) == objects.checksum_of(wanted)
