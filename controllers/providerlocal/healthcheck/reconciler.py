"""Checks each Worker's machine-controller-manager, and its shoot's Nodes."""

import os
from datetime import UTC, datetime, timedelta

import anyio

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.healthcheck.rules import Verdict, judge_nodes
from controllers.providerlocal.names import EXTENSION, PROVIDER
from controllers.providerlocal.operations import is_leaving
from controllers.providerlocal.worker import machinemanager
from controllers.providerlocal.worker.machines import Machine, MachineDeployment
from controllers.providerlocal.worker.workers import Worker
from ctrlpy import (
    ApiError,
    Builder,
    Client,
    Config,
    ConfigError,
    DecodeError,
    Reconciler,
    Request,
    Resource,
    conditions,
    predicates,
    workloads,
)
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Node, Secret

_CONTROL_PLANE, _NODES = "ControlPlaneHealthy", "EveryNodeReady"
_SHOOT_SECONDS = 10


class HealthReconciler(Reconciler[Worker]):
    name = "healthcheck"
    concurrency = 5
    resync = timedelta(seconds=30)
    owned_conditions = (_CONTROL_PLANE, _NODES)

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.reconciles(
            Worker,
            where=lambda worker: worker.spec.type == PROVIDER,
            when=_spec_or_operation_changed,
        )
        builder.references(Cluster, lambda worker: [worker.namespace])
        builder.watches(Deployment, self._workers, labels=machinemanager.LABELS)
        builder.caches(MachineDeployment)
        builder.caches(Machine)
        builder.needs(Secret, "get", names=["gardener-internal", "gardener"])

    async def accepts(self, worker: Worker) -> bool:
        return not is_leaving(worker)

    async def reconcile(self, worker: Worker) -> None:
        cluster = await self.client.find(Cluster, worker.namespace)
        if cluster is None or cluster.failed:
            return
        for type, check in ((_CONTROL_PLANE, self._check_manager), (_NODES, self._check_nodes)):
            if cluster.hibernating:
                _mark(worker, type, Verdict("True", "the shoot is hibernating"))
                continue
            try:
                _mark(worker, type, await check(worker.namespace))
            except (ApiError, ConfigError, DecodeError) as error:
                problem = conditions.message_for(error)
                _mark(worker, type, Verdict("Unknown", f"the check could not run: {problem}"))

    def summary(self, worker: Worker) -> str:
        found = (conditions.get(worker, type) for type in self.owned_conditions)
        return ", ".join(f"{each.type}={each.status}" for each in found if each) or "Not checked"

    async def _check_manager(self, namespace: str) -> Verdict:
        deployment = await self.client.find(Deployment, machinemanager.NAME, namespace)
        if deployment is None:
            return Verdict("False", f"the Deployment {machinemanager.NAME} does not exist")
        if health := workloads.health(deployment):
            return Verdict("True", f"{machinemanager.NAME} is healthy")
        return Verdict("False", health.message)

    async def _check_nodes(self, namespace: str) -> Verdict:
        config = await self._shoot_config(namespace)
        with anyio.move_on_after(_SHOOT_SECONDS):
            async with Client.connect(config) as shoot:
                nodes = await shoot.list(Node)
            deployments = await self.client.list(MachineDeployment, namespace=namespace)
            machines = await self.client.list(Machine, namespace=namespace)
            return judge_nodes(deployments, machines, nodes)
        return Verdict("Unknown", f"the shoot did not list its Nodes within {_SHOOT_SECONDS} s")

    async def _shoot_config(self, namespace: str) -> Config:
        external = os.environ.get("GARDENER_SHOOT_CLIENT") == "external"
        names = ["gardener"] if external else ["gardener-internal", "gardener"]
        for name in names:
            secret = await self.client.find(Secret, name, namespace)
            if secret and "kubeconfig" in secret.data:
                return Config.from_kubeconfig(secret.data["kubeconfig"])
        raise ConfigError(f"there is no Secret {' or '.join(names)} with the shoot's kubeconfig")

    async def _workers(self, obj: Resource) -> list[Request]:
        return await self.client.keys(Worker, namespace=obj.namespace)


def _spec_or_operation_changed(old: Worker, new: Worker) -> bool:
    """A skipped Worker has no timer, so its restoration must start the checks again."""
    return predicates.generation_changed(old, new) or is_leaving(old) != is_leaving(new)


def _mark(worker: Worker, type: str, verdict: Verdict) -> None:
    if old := conditions.get(worker, type):
        verdict = verdict.after(old.status, datetime.now(UTC) - old.last_transition_time)
    conditions.mark(worker, type, verdict.status, reason=verdict.reason, message=verdict.message)
