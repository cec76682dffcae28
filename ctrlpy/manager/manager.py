"""Runs reconcilers, webhooks and runnables over one cache, in one task group.

Start: endpoints, webhooks, cache and every-replica runnables; then, once leading, all else. Stop is
the reverse: passes drain while the cache and the Lease are still kept up, and the Lease goes last.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import anyio

from ctrlpy.cache.signal import Signal
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.plan import Plan, PlannedWrite, planning
from ctrlpy.client.traced import connection_to
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.permissions import Permission
from ctrlpy.manager import arguments, endpoints, readiness
from ctrlpy.manager.assembly import Assembly, Part
from ctrlpy.manager.duties import Duties
from ctrlpy.manager.health import Health
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.report import ObjectState, report
from ctrlpy.manager.settling import Settling
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.manager.switches import Switches
from ctrlpy.manager.watchdog import watch_loop
from ctrlpy.model import Labels, Request, Selector
from ctrlpy.rest import Config, Timers
from ctrlpy.telemetry.logs import get_logger

if TYPE_CHECKING:
    from ctrlpy.webhook import WebhookOptions

log = get_logger(__name__)

_EVENT_FLUSH_SECONDS = 2.0


class Manager(Assembly):
    """Await `run` to start it, alone or as one task of a larger program. It runs once.

    Args:
        config: The cluster. Default: `Config.load()`.
        namespaces: Watch only these. Default: all.
        namespace_selector: Instead, watch those that carry these labels, as they come and go.
        concurrency: Passes at once, for each reconciler that does not say.
        max_concurrent_reconciles: Passes at once, by name. This wins over a reconciler's own.
        disable_controllers: The names of reconcilers and runnables to leave out.
        disable_webhooks: The names of admission webhooks to leave out.
        webhooks: How webhooks are served and registered.
        leader_elect: Default: on in a cluster, else off.
        leader_election_id: The Lease's name. Default: `<first part's name>-leader-election`.
        leader_election_namespace: Default: the Pod's, or that of the kubeconfig's context.
        shards: Share the keys among all replicas, in this many parts. It implies election.
        metrics_bind_address: "0" for none. Default: ":8080" in a cluster, else none.
        health_probe_bind_address: "0" for none. Default: ":8081" in a cluster, else none.
        debug_bind_address: Where `ctrlpy explain` and `ctrlpy status` can ask. Default: nowhere.
        dry_run: Run one pass for each object and store nothing: see `plan`. There is then no
            election, no Event and no leader-only runnable.
        shutdown_timeout: Seconds that running passes get to end after `stop`.
        in_sandbox: Tells plugins that no real cluster is behind `config`.
        timers: Those of connections, requests and watches.
        lease_timers: Those of leader election.
    """

    def __init__(
        self,
        *parts: Part,
        config: Config | None = None,
        namespaces: Sequence[str] = (),
        namespace_selector: Labels | None = None,
        concurrency: int = 8,
        max_concurrent_reconciles: Mapping[str, int] | None = None,
        disable_controllers: Collection[str] = (),
        disable_webhooks: Collection[str] = (),
        webhooks: "WebhookOptions | None" = None,
        leader_elect: bool | None = None,
        leader_election_id: str | None = None,
        leader_election_namespace: str | None = None,
        shards: int | None = None,
        metrics_bind_address: str | None = None,
        health_probe_bind_address: str | None = None,
        debug_bind_address: str | None = None,
        dry_run: bool = False,
        shutdown_timeout: float = 20.0,
        in_sandbox: bool = False,
        timers: Timers | None = None,
        lease_timers: LeaseTimers | None = None,
    ) -> None:
        for fault in arguments.faults(
            namespaces, namespace_selector, concurrency, shards, leader_elect
        ):
            raise SetupError(fault)
        self.config = config = config or Config.load()
        """The cluster, and the credentials for it."""
        self.health = Health()
        """Takes further liveness and readiness checks."""
        self.addresses: dict[str, str] = {}
        """The `host:port` bound for "metrics", "health" and "debug", once running."""
        self._connection = connection_to(config, timers)
        self._plan = Plan(config.server) if dry_run else None
        super().__init__(
            Cluster(
                self._connection,
                namespaces=namespaces,
                selector=namespace_selector,
                plan=self._plan,
            ),
            concurrency=concurrency,
            switches=Switches(
                disable_controllers, disable_webhooks, max_concurrent_reconciles or {}
            ),
            webhooks=webhooks,
            in_sandbox=in_sandbox,
        )
        self.client = Client(self._cluster, "ctrlpy")
        """Usable while the manager runs. Each reconciler has one of its own."""
        deployed = config.in_cluster and not dry_run
        self._shards = None if dry_run else shards
        by_default = deployed or bool(shards)
        self._leader_elect = not dry_run and (by_default if leader_elect is None else leader_elect)
        self._lease_name = leader_election_id
        self._lease_namespace = leader_election_namespace or config.namespace
        self._lease_timers = lease_timers or LeaseTimers()
        self._bind_addresses = {
            "health": arguments.address(health_probe_bind_address, ":8081" if deployed else None),
            "metrics": arguments.address(metrics_bind_address, ":8080" if deployed else None),
            "debug": arguments.address(debug_bind_address, None),
        }
        self._shutdown_timeout = shutdown_timeout
        self._state = Signal()
        self._duties: Duties | None = None
        self._started = self._stopping = False
        for part in parts:
            self.add(part)

    @property
    def namespace_selector(self) -> Selector:
        """The labels of the namespaces that this manager is limited to. Empty matches all."""
        return self._cluster.cache.namespaces.selector

    async def run(self) -> None:
        """Returns after `stop`. Raises `LeadershipLost` if the Lease is lost."""
        self._require_not_run()
        self._ran = True
        try:
            with planning(self._plan):
                await self._run()
        except BaseExceptionGroup as group:
            raise _only_member(group) from None
        finally:
            if self._webhooks:
                self._webhooks._unbind()
            self._stopping = True
            self._state.notify()

    def stop(self) -> None:
        """Take no more keys, let the running passes end, and make `run` return."""
        self._stopping = True
        for controller in self._controllers:
            controller.stop()
        self._state.notify()

    async def wait_started(self) -> None:
        """Return once `client` is usable and the endpoints are served."""
        await self._state.until(lambda: self._started or self._stopping)
        self._require_running()

    async def wait_settled(self, *, quiet: float = 2.0, patience: float = 30.0) -> None:
        """Return once nothing is queued or running, and nothing was written for `quiet` seconds.

        Timers that are still to come do not count, nor do Leases. Raises `RuntimeError` if the
        manager stops, or if a watch keeps failing for `patience` seconds.
        """
        await self._wait_for_webhooks(patience)
        assert self._duties is not None
        settling = Settling(self._cluster, self._duties, quiet=quiet, patience=patience)
        while True:
            await anyio.sleep(min(quiet / 4, 0.1))
            self._require_running()
            if settling.is_over():
                return

    def report(self) -> list[ObjectState]:
        """The state of every reconciled object, from the cache."""
        return report(self._controllers)

    def plan(self) -> list[PlannedWrite]:
        """What a dry run would have written so far."""
        if self._plan is None:
            raise RuntimeError("only a manager with dry_run=True has a plan")
        return list(self._plan.writes)

    async def _wait_for_webhooks(self, patience: float = 30.0) -> None:
        """Until started, with webhooks served and, unless another replica leads, registered."""

        def standing_by() -> bool:
            self._require_running()
            return bool(self._plan or (self._duties and self._duties.standing_by))

        await self.wait_started()
        if webhooks := self._added_webhooks:
            await webhooks._wait_working(standing_by, patience)

    async def _run(self) -> None:
        self._check()
        leases = (
            Leases(self._connection, self._lease, self._lease_timers)
            if self._leader_elect
            else None
        )
        leader_only = [] if self._plan else self._runnables[True]
        cache = self._cluster.cache
        duties = self._duties = Duties(
            cache, self._controllers, leader_only, leases, self._shards, self._stopped, self._flush
        )
        readiness.add_checks(self.health, cache, self._controllers, duties)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._connection)
            hooks = None
            if webhooks := self._added_webhooks:
                # Taking and releasing the Lease may themselves be reviewed by a webhook.
                hooks = await stack.enter_async_context(webhooks._serving())
                self.health.add_readiness("webhook-server", hooks.check)
                lease = leases.leader if leases else None
                self._runnables[True].append(functools.partial(hooks.lead, cache.namespaces, lease))
            stack.push_async_callback(duties.release)
            await self._serve_endpoints(stack, duties)
            async with anyio.create_task_group() as background:
                if hooks:
                    background.start_soon(hooks.keep_certificate)
                await duties.try_early(background)
                for run in (watch_loop, cache.run, self._events.run, *self._runnables[False]):
                    background.start_soon(run)
                self._started = True
                self._state.notify()
                log.info(
                    "manager started",
                    server=self.config.server,
                    controllers=len(self._controllers),
                    **self.addresses,
                )
                await duties.run(background, self._shutdown_timeout)
                await self._flush()
                background.cancel_scope.cancel()

    async def _flush(self) -> None:
        with anyio.move_on_after(_EVENT_FLUSH_SECONDS):
            await self._events.send(due_by=math.inf)

    async def _stopped(self) -> None:
        await self._state.until(lambda: self._stopping)

    async def _serve_endpoints(self, stack: AsyncExitStack, duties: Duties) -> None:
        for name, address in self._bind_addresses.items():
            if address is None:
                continue
            if name == "debug":
                from ctrlpy.manager.debug.server import serve_debug
                from ctrlpy.manager.debug.state import Inspector

                inspector = Inspector(
                    self.config.server, self._controllers, self._cluster.cache, duties
                )
                serving = serve_debug(inspector, address)
            elif name == "health":
                serving = endpoints.serve_probes(self.health, address)
            else:
                serving = endpoints.serve_metrics(address)
            self.addresses[name] = await stack.enter_async_context(serving)

    @property
    def _lease(self) -> Request:
        if not (self._lease_name or self._parts):
            raise SetupError("leader election needs a leader_election_id")
        name = self._lease_name or f"{self._parts[0].name}-leader-election".lower().replace(
            "_", "-"
        )
        return Request(name, self._lease_namespace)

    @property
    def _permissions(self) -> list[Permission]:
        more = []
        if self._shards:
            more.append(
                Permission(
                    group="coordination.k8s.io",
                    resource="leases",
                    verbs=("list", "delete"),
                    namespace=self._lease_namespace,
                )
            )
        if self._cluster.cache.namespaces.selector:
            verbs = ("list", "watch")
            more.append(
                Permission(group="", resource="namespaces", verbs=verbs, cluster_scoped=True)
            )
        return [*super()._permissions, *more]

    def _require_running(self) -> None:
        if self._stopping:
            raise RuntimeError("the manager has stopped")


def _only_member(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
