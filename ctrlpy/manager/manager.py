"""Runs reconcilers, webhooks and runnables over one cache, in one task group.

Start: endpoints, webhooks, cache and every-replica runnables; then, once leading, all else. Stop is
the reverse: passes drain while the cache and the Lease are still kept up, and the Lease goes last.
"""

import functools
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import anyio

from ctrlpy.cache.signal import Signal
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.declaration import SetupError
from ctrlpy.manager import endpoints, readiness
from ctrlpy.manager.assembly import Assembly
from ctrlpy.manager.assembly import Part as Part
from ctrlpy.manager.election import Elector
from ctrlpy.manager.health import Health
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.report import ObjectState, report
from ctrlpy.manager.switches import Switches
from ctrlpy.manager.watchdog import watch_loop
from ctrlpy.model import Request
from ctrlpy.rest import Config, Connection, Timers
from ctrlpy.telemetry.context import write_guard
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
        concurrency: Passes at once, for each reconciler that does not say.
        max_concurrent_reconciles: Passes at once, by name. This wins over a reconciler's own.
        disable_controllers: The names of reconcilers and runnables to leave out.
        disable_webhooks: The names of admission webhooks to leave out.
        webhooks: How webhooks are served and registered.
        leader_elect: Default: on in a cluster, else off.
        leader_election_id: The Lease's name. Default: `<first part's name>-leader-election`.
        leader_election_namespace: Default: the Pod's, or that of the kubeconfig's context.
        metrics_bind_address: "0" for none. Default: ":8080" in a cluster, else none.
        health_probe_bind_address: "0" for none. Default: ":8081" in a cluster, else none.
        shutdown_timeout: Seconds that running passes get to end after `stop`.
        in_sandbox: Tells plugins that no real cluster is behind `config`.
    """

    def __init__(
        self,
        *parts: Part,
        config: Config | None = None,
        namespaces: Sequence[str] = (),
        concurrency: int = 8,
        max_concurrent_reconciles: Mapping[str, int] | None = None,
        disable_controllers: Collection[str] = (),
        disable_webhooks: Collection[str] = (),
        webhooks: "WebhookOptions | None" = None,
        leader_elect: bool | None = None,
        leader_election_id: str | None = None,
        leader_election_namespace: str | None = None,
        metrics_bind_address: str | None = None,
        health_probe_bind_address: str | None = None,
        shutdown_timeout: float = 20.0,
        in_sandbox: bool = False,
        timers: Timers | None = None,
        lease_timers: LeaseTimers | None = None,
    ) -> None:
        if isinstance(namespaces, str):
            raise SetupError(f"namespaces takes a list: write [{namespaces!r}]")
        if concurrency < 1:
            raise SetupError("concurrency must be at least 1")
        self.config = config = config or Config.load()
        self.health = Health()
        self.addresses: dict[str, str] = {}
        """The `host:port` bound for "metrics" and "health", once running."""
        self._connection = Connection(config, timers=timers or Timers())
        super().__init__(
            Cluster(self._connection, namespaces=namespaces),
            concurrency=concurrency,
            switches=Switches(
                disable_controllers, disable_webhooks, max_concurrent_reconciles or {}
            ),
            webhooks=webhooks,
            in_sandbox=in_sandbox,
        )
        self.client = Client(self._cluster, "ctrlpy")
        """Usable while the manager runs. Each reconciler has one of its own."""
        self._leader_elect = config.in_cluster if leader_elect is None else leader_elect
        self._lease_name = leader_election_id
        self._lease_namespace = leader_election_namespace or config.namespace
        self._lease_timers = lease_timers or LeaseTimers()
        self._metrics_address = _address(metrics_bind_address, ":8080", config)
        self._health_address = _address(health_probe_bind_address, ":8081", config)
        self._shutdown_timeout = shutdown_timeout
        self._state = Signal()
        self._started = self._standing_by = self._working = self._stopping = False
        for part in parts:
            self.add(part)

    async def run(self) -> None:
        """Returns after `stop`. Raises `LeadershipLost` if the Lease is lost."""
        self._require_not_run()
        self._ran = True
        try:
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
        quiet_since = healthy_at = time.monotonic()
        while True:
            await anyio.sleep(min(quiet / 4, 0.1))
            self._require_running()
            now = time.monotonic()
            errors = readiness.watch_errors(self._cluster.cache)
            if not errors:
                healthy_at = now
            elif now - healthy_at >= patience:
                raise readiness.NotReady("; ".join(errors))
            started = all(each.started or each.absent_kinds for each in self._controllers)
            if errors or not (self._working and started):
                quiet_since = now
            elif now - max(quiet_since, self._cluster.last_write) >= quiet and all(
                controller.idle for controller in self._controllers
            ):
                return

    def report(self) -> list[ObjectState]:
        """The state of every reconciled object, from the cache."""
        return report(self._controllers)

    async def _wait_for_webhooks(self, patience: float = 30.0) -> None:
        """Until started, with webhooks served and, unless another replica leads, registered."""

        def standing_by() -> bool:
            self._require_running()
            return self._standing_by

        await self.wait_started()
        if webhooks := self._added_webhooks:
            await webhooks._wait_working(standing_by, patience)

    async def _run(self) -> None:
        self._check()
        elector = self._elector() if self._leader_elect else None
        self._add_checks(elector)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._connection)
            hooks = None
            if webhooks := self._added_webhooks:
                # Taking and releasing the Lease may themselves be reviewed by a webhook.
                hooks = await stack.enter_async_context(webhooks._serving())
                self.health.add_readiness("webhook-server", hooks.check)
                lease = self._lease if elector else None
                self._runnables[True].append(functools.partial(hooks.lead, self.namespaces, lease))
            if elector:
                stack.push_async_callback(elector.release)
            if self._health_address:
                probes = endpoints.serve_probes(self.health, self._health_address)
                self.addresses["health"] = await stack.enter_async_context(probes)
            if self._metrics_address:
                serving = endpoints.serve_metrics(self._metrics_address)
                self.addresses["metrics"] = await stack.enter_async_context(serving)
            async with anyio.create_task_group() as background:
                if hooks:
                    background.start_soon(hooks.keep_certificate)
                # Lists that begin after the Lease is won need no catching up.
                leading = elector is None or await elector.try_acquire()
                if elector and leading:
                    background.start_soon(elector.keep)
                for run in (watch_loop, self._cluster.cache.run, self._events.run):
                    background.start_soon(run)
                for runnable in self._runnables[False]:
                    background.start_soon(runnable)
                self._started, self._standing_by = True, not leading
                self._state.notify()
                log.info("manager started", server=self.config.server, **self.addresses)
                if elector and not leading and await self._win(elector):
                    background.start_soon(elector.keep)
                    self._cluster.cache.invalidate()
                self._standing_by = False
                if not self._stopping:
                    await self._work(elector)
                with anyio.move_on_after(_EVENT_FLUSH_SECONDS):
                    await self._events.send(due_by=math.inf)
                background.cancel_scope.cancel()

    async def _win(self, elector: Elector) -> bool:
        """Stand by until leading. False if stopped first."""
        async with anyio.create_task_group() as race:

            async def acquire() -> None:
                await elector.acquire()
                race.cancel_scope.cancel()

            race.start_soon(acquire)
            await self._state.until(lambda: self._stopping)
            race.cancel_scope.cancel()
        return not self._stopping

    async def _work(self, elector: Elector | None) -> None:
        token = write_guard.set(elector.check if elector else None)
        try:
            async with anyio.create_task_group() as passes:
                for controller in self._controllers:
                    passes.start_soon(controller.run)
                async with anyio.create_task_group() as runnables:
                    for runnable in self._runnables[True]:
                        runnables.start_soon(runnable)
                    self._working = True
                    await self._state.until(lambda: self._stopping)
                    runnables.cancel_scope.cancel()
                passes.cancel_scope.deadline = anyio.current_time() + self._shutdown_timeout
            if passes.cancel_scope.cancel_called:
                log.warning("cancelled the passes still running", after=self._shutdown_timeout)
        finally:
            write_guard.reset(token)

    @property
    def _lease(self) -> Request:
        if not (self._lease_name or self._parts):
            raise SetupError("leader election needs a leader_election_id")
        name = self._lease_name or f"{self._parts[0].name}-leader-election".lower().replace(
            "_", "-"
        )
        return Request(name, self._lease_namespace)

    def _elector(self) -> Elector:
        name, namespace = self._lease
        return Elector(self._connection, name=name, namespace=namespace, timers=self._lease_timers)

    def _add_checks(self, elector: Elector | None) -> None:
        add, bind = self.health.add_readiness, functools.partial
        add("informer-sync", bind(readiness.check_watches, self._cluster.cache))
        add("controllers", bind(readiness.check_controllers, self._controllers))
        if elector:
            add("leader-election", bind(readiness.check_election, elector))

    def _require_running(self) -> None:
        if self._stopping:
            raise RuntimeError("the manager has stopped")


def _address(given: str | None, in_cluster: str, config: Config) -> str | None:
    if given is None:
        return in_cluster if config.in_cluster else None
    if given in ("", "0"):
        return None
    endpoints.parse_address(given)
    return given


def _only_member(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
