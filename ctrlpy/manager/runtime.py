"""Runs an operator: its controllers, webhooks and runnables over one cache, in one task group.

The order of starting is: webhooks, endpoints, the cache, lifespans and every replica's runnables,
and then, once this replica leads, all else. Stopping is the reverse. Passes drain while the cache
and the Lease are still kept up, and the Lease is released last.
"""

import functools
import math
import time
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from ctrlpy.cache.signal import Signal
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.sync import LoopAccess
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.work import Work
from ctrlpy.events import EventSink
from ctrlpy.manager import endpoints, readiness
from ctrlpy.manager.health import Health
from ctrlpy.manager.lifespans import Lifespan, Lifespans
from ctrlpy.manager.loop_monitor import watch_loop
from ctrlpy.manager.replica import Replica, Runnable
from ctrlpy.manager.sharding.leases import Leases
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.telemetry.logs import get_logger

if TYPE_CHECKING:
    from ctrlpy.fleet.fleet import Fleet

log = get_logger(__name__)

_EVENT_FLUSH_SECONDS = 2.0


class ManagerStopped(RuntimeError):
    """The manager stopped while someone was waiting for it."""


class Runtime:
    """The moving parts of one `Manager`, which fills it and then calls `run` once."""

    def __init__(self, cluster: Cluster, health: Health) -> None:
        self.cluster = cluster
        self.events = EventSink(cluster.connection, discard=cluster.dry_run)
        self.controllers: list[Controller] = []
        self.fleet: Fleet | None = None
        self.fleet_work: list[Work] = []
        """The fleet's reconcilers, which have no place in `controllers`."""
        self.runnables: list[Runnable] = []
        self.leaders_runnables: list[Runnable] = []
        self.lifespans: list[Lifespan] = []
        self.loop_accesses: list[LoopAccess] = []
        self.addresses: dict[str, str] = {}
        self._health = health
        self._lifespans: Lifespans | None = None
        self._state = Signal()
        self._entered = self._started = self._stopping = False

    @property
    def work(self) -> list[Work]:
        return [*self.fleet_work, *self.controllers]

    def all_controllers(self) -> list[Controller]:
        """Those at home, and those in the present members."""
        return [*self.controllers, *(self.fleet.controllers if self.fleet else ())]

    async def run(self, spec: OperatorSpec) -> None:
        spec.check()
        self._webhooks = spec.webhooks
        cache, connection = self.cluster.cache, self.cluster.connection
        leases = spec.lease and Leases(connection, spec.lease, spec.lease_timers)
        leader_only = [] if self.cluster.dry_run else self.leaders_runnables
        replica = self._replica = Replica(
            cache, self.work, leader_only, leases, spec.shards, self._stopped, self._flush
        )
        for access in self.loop_accesses:
            access.open()
        if self.lifespans:
            self._health.add_readiness("lifespan", self._check_lifespans)
        elif spec.webhooks:
            spec.webhooks.admissions.open()
        converted = spec.webhooks.converted_kinds if spec.webhooks else ()
        readiness.add_checks(self._health, cache, self.all_controllers(), replica, converted)
        if self.fleet:
            self._health.add_readiness("member-provider", self._check_provider)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(connection)
            if hooks := spec.webhooks:
                # Taking and releasing the Lease may themselves be reviewed by a webhook.
                await stack.enter_async_context(hooks.running())
                self._health.add_readiness("webhook-server", hooks.check)
                self.leaders_runnables.append(
                    functools.partial(hooks.lead, cache.namespaces, spec.lease)
                )
            stack.push_async_callback(replica.release)
            await self._serve_endpoints(stack, spec)
            # A signal that came during the imports above is acted on at the loop's next turn.
            await anyio.lowlevel.checkpoint()
            if self._stopping:
                return
            async with anyio.create_task_group() as background:
                if hooks:
                    background.start_soon(hooks.keep_certificate)
                if not self.lifespans:
                    await replica.try_early(background)
                for run in (watch_loop, cache.run, self.events.run):
                    background.start_soon(run)
                if self.lifespans:
                    await self._work_within_lifespans(background, spec)
                else:
                    await self._work(background, spec)
                background.cancel_scope.cancel()

    async def _work_within_lifespans(self, background: TaskGroup, spec: OperatorSpec) -> None:
        """A lifespan may read the cache. A replica whose lifespan hangs must not hold the Lease."""
        lifespans = self._lifespans = Lifespans(self.lifespans)
        background.start_soon(lifespans.run)
        try:
            async with anyio.create_task_group() as starting:

                async def give_up_when_stopped() -> None:
                    await self._stopped()
                    starting.cancel_scope.cancel()

                starting.start_soon(give_up_when_stopped)
                await lifespans.wait_entered()
                starting.cancel_scope.cancel()
            if self._stopping:
                return
            self._entered = True
            if spec.webhooks:
                spec.webhooks.admissions.open()
            await self._replica.try_early(background)
            if self._replica.elector and not self._replica.standing_by:
                self.cluster.cache.invalidate()
            await self._work(background, spec)
        finally:
            if spec.webhooks:
                await spec.webhooks.admissions.close()
            await lifespans.leave()

    async def _work(self, background: TaskGroup, spec: OperatorSpec) -> None:
        if self.fleet:
            background.start_soon(self.fleet.run)
        async with anyio.create_task_group() as runnables:
            for run in self.runnables:
                runnables.start_soon(run)
            self._started = True
            self._state.notify()
            facts = {"server": spec.config.server, "controllers": len(self.work)}
            log.info("manager started", **facts, **self.addresses)
            async with anyio.create_task_group() as parting:
                parting.start_soon(self._send_callers_away)
                await self._replica.run(background, spec.shutdown_timeout)
            await self._flush()
            runnables.cancel_scope.cancel()

    async def _send_callers_away(self) -> None:
        if self._webhooks:
            await self._stopped()
            await self._webhooks.send_callers_away()

    async def _check_lifespans(self) -> None:
        if not self._entered:
            raise readiness.NotReady("a lifespan has not been entered yet")

    async def _check_provider(self) -> None:
        if self.fleet and (self.fleet.error or not self.fleet.roster.known):
            raise readiness.NotReady(self.fleet.error or "the members are not known yet")

    def stop(self) -> None:
        self._stopping = True
        for controller in self.work:
            controller.stop()
        self._state.notify()

    async def wait_started(self) -> None:
        # The start waits for the lifespans, which have the client and the endpoints already.
        if not (self._lifespans and self._lifespans.calling):
            await self._wait_working()

    async def _wait_working(self) -> None:
        await self._state.until(lambda: self._started or self._stopping)
        self._require_running()

    async def wait_for_webhooks(self, patience: float = 30.0) -> None:
        """Wait until webhooks are served and, unless another replica leads, registered."""

        def standing_by() -> bool:
            self._require_running()
            return self.cluster.dry_run or self._replica.standing_by

        await self._wait_working()
        if self._webhooks:
            await self._webhooks.wait_working(standing_by, patience)

    async def catch_up(self) -> None:
        """Return once the caches have all that anyone wrote before this call."""
        if fleet := self.fleet:
            await fleet.roster.changed.until(lambda: fleet.roster.known)
        await self.cluster.cache.catch_up()
        if fleet:
            await fleet.catch_up()

    async def wait_settled(self, *, quiet: float, patience: float) -> None:
        await self.wait_for_webhooks(patience)
        quiet_since = healthy_at = time.monotonic()
        while True:
            await anyio.sleep(min(quiet / 4, 0.1))
            self._require_running()
            now, controllers = time.monotonic(), self._replica.controllers
            errors, last_write = readiness.watch_errors(self.cluster.cache), self.cluster.last_write
            if fleet := self.fleet:
                fleet.review()
                errors += [fleet.error] if fleet.error else []
                last_write = max(last_write, fleet.last_write)
            if not errors:
                healthy_at = now
            elif now - healthy_at >= patience:
                raise readiness.NotReady("; ".join(errors))
            started = all(each.started or each.absent_kinds for each in controllers)
            if errors or not (started and self._replica.at_work):
                quiet_since = now
            elif now - max(quiet_since, last_write) >= quiet and all(
                each.idle for each in controllers
            ):
                return

    async def _flush(self) -> None:
        with anyio.move_on_after(_EVENT_FLUSH_SECONDS):
            await self.events.send(due_by=math.inf)
            if self.fleet:
                await self.fleet.flush_events()

    async def _stopped(self) -> None:
        await self._state.until(lambda: self._stopping)

    async def _serve_endpoints(self, stack: AsyncExitStack, spec: OperatorSpec) -> None:
        for name, address in spec.bind_addresses.items():
            if address is None:
                continue
            if name == "debug":
                from ctrlpy.manager.debug.server import serve_debug
                from ctrlpy.manager.debug.state import Inspector

                inspector = Inspector(
                    spec.config.server,
                    self.all_controllers,
                    self.cluster.cache,
                    self._replica,
                    self.fleet,
                )
                serving = serve_debug(inspector, address)
            elif name == "health":
                serving = endpoints.serve_probes(self._health, address)
            elif spec.metrics_secure:
                connection = self.cluster.connection
                serving = endpoints.serve_secure_metrics(address, connection, spec.metrics_cert_dir)
            else:
                serving = endpoints.serve_metrics(address)
            self.addresses[name] = await stack.enter_async_context(serving)

    def _require_running(self) -> None:
        if self._stopping:
            raise ManagerStopped("the manager has stopped")
