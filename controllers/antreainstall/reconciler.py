"""The reconciler. Every pass renders and applies; only pod restarts depend on what changed."""

import functools
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio.to_thread

from controllers.antreainstall import access, config, ipsec, openshift, rendering, restarts, status
from controllers.antreainstall.failures import Absent, Failure, Rejected, failing_as
from controllers.antreainstall.models import INSTALL, NAMESPACE, AntreaInstall, Network
from controllers.antreainstall.rollout import Rollout, Sighting, assess, find_workloads
from ctrlpy import (
    ApiError,
    Builder,
    DecodeError,
    OwnershipError,
    Reconciler,
    Request,
    Result,
    RetryError,
    Unstructured,
)
from ctrlpy.applyset import ApplySet, PruneError

INVENTORY = "antrea-install-inventory"

_IGNORED = f"Ignored: only {INSTALL} is honoured"
_DEFAULT_KEY = (
    f"IPsec's pre-shared key is {ipsec.PLACEHOLDER}; set psk in the Secret "
    f"{NAMESPACE}/{ipsec.SECRET}, and restart the agents"
)
_NO_MANIFESTS = (
    "there is nothing to install: pass --antreainstall-manifests PATH, with Antrea's release "
    "manifest (antrea.yml) or a folder of templates"
)


class AntreaInstallReconciler(Reconciler[AntreaInstall]):
    name = "antreainstall"
    resync = timedelta(minutes=2)
    owned_conditions = status.CONDITIONS
    # What it remembers of a rollout would be outdated when a shard came back.
    shardable = False

    def __init__(self, manifests: Path | None, *, rollout_timeout: float) -> None:
        self._manifests = manifests
        self._rollout_timeout = rollout_timeout
        # One key is honoured and its passes never overlap, so this state needs no lock.
        self._last_good: dict[str, Unstructured] = {}
        self._seen: dict[str, Sighting] = {}

    def setup(self, builder: Builder) -> None:
        access.declare(builder)

    async def accepts(self, install: AntreaInstall) -> bool:
        if install.key != INSTALL:
            self.events.warning(install, "Ignored", _IGNORED)
        return install.key == INSTALL

    async def reconcile(self, install: AntreaInstall) -> Result | None:
        platform = install.platform
        failure = None
        try:
            network = await openshift.read_network(self.client) if platform == "openshift" else None
            try:
                await self._install(install, network)
            except Failure:
                await self._restore_workloads(network)
                raise
        except Failure as error:
            failure = error

        rollout = await self._report(install, failure)
        if isinstance(failure, Rejected):
            raise failure
        if failure and not isinstance(failure, Absent):
            # The kind of an API error decides how soon the pass is retried.
            cause = failure.__cause__
            raise cause if isinstance(cause, ApiError) else RetryError(str(failure))
        return Result(requeue_after=rollout.hangs_in) if rollout.hangs_in else None

    async def missing(self, request: Request) -> None:
        if request == INSTALL:
            self._last_good = {}
            message = f"waiting for the AntreaInstall {INSTALL} to be created"
            await self._report(None, Absent("NoAntreaInstallCR", message))

    def summary(self, install: AntreaInstall) -> str:
        return super().summary(install) if install.key == INSTALL else _IGNORED

    async def _install(self, install: AntreaInstall, network: Network | None) -> None:
        client = self.client
        dirs = rendering.cni_dirs(
            await openshift.read_network_operator(client) if network else None
        )
        filled = config.resolve(install.spec, network.spec if network else None)
        if self._manifests is None:
            raise Rejected("RenderConfigError", _NO_MANIFESTS)
        replaced: set[str] = set()
        render = functools.partial(rendering.render, replaced=replaced.add)
        with failing_as("RenderConfigError"):
            objects = await anyio.to_thread.run_sync(render, self._manifests, filled, dirs)
        workloads = rendering.workloads_in(objects)
        if mismatch := rendering.version_mismatch(filled.image, replaced):
            self.events.warning(install, "ImageVersionMismatch", mismatch)

        with failing_as("InternalError"):
            await restarts.recover(client)
        unpruned = None
        with failing_as("ApplyObjectsError"):
            if await ipsec.spare_key(client, objects, field_manager=self.name):
                self.events.warning(install, "DefaultPreSharedKey", _DEFAULT_KEY)
            try:
                await self._apply_set(network).apply(objects)
            except PruneError as error:
                # A leftover must not keep the new config from the pods.
                unpruned = error
        self._last_good = workloads

        with failing_as("DeleteOldPodsError"):
            for name in await restarts.restart_outdated(client, workloads, filled.files):
                self.events.normal(install, "PodsRestarted", f"The config of {name} has changed")
        if network:
            with failing_as("UpdateNetworkStatusError"):
                await openshift.publish_network(client, network, filled.mtu)
        if unpruned:
            raise Failure("ApplyObjectsError", str(unpruned)) from unpruned

    async def _restore_workloads(self, network: Network | None) -> None:
        """A bad edit must not leave the cluster without a network."""
        for name, workload in (await find_workloads(self.client)).items():
            if workload is None and name in self._last_good:
                with failing_as("ApplyOperatorConfig"):
                    await self.client.apply(self._last_good[name], owner=network)
            elif workload and name not in self._last_good and restarts.Started.noted_on(workload):
                # After a restart, what we installed earlier stands in for the render.
                metadata = {**workload.key._asdict(), "labels": workload.metadata.labels}
                copy = {"metadata": metadata, "spec": workload["spec"]}
                self._last_good[name] = type(workload).from_dict(copy)

    async def _report(self, install: AntreaInstall | None, failure: Failure | None) -> Rollout:
        client, platform = self.client, install.platform if install else None
        workloads, now = await find_workloads(client), datetime.now(UTC)
        operator = None
        try:
            # With no valid platform to go by, only a ClusterOperator that exists is ours to write.
            if platform != "kubernetes":
                create = platform == "openshift"
                operator = await openshift.find_cluster_operator(client, create=create)
        finally:
            before = openshift.last_seen(operator) if operator else self._seen
            rollout = assess(workloads, before, now=now, timeout=self._rollout_timeout)
            self._seen = rollout.seen
            if install:
                status.mark(install, failure, rollout)
        if operator:
            try:
                members = await self._apply_set(None).members()
            except (OwnershipError, DecodeError):
                # Applying has met the same fault, and Degraded must still get to say so.
                members = []
            await openshift.publish_cluster_operator(client, operator, failure, rollout, members)
        return rollout

    def _apply_set(self, owner: Network | None) -> ApplySet:
        return ApplySet(
            self.client, INVENTORY, namespace=NAMESPACE, owner=owner, adopt=True, prune_crds=True
        )
