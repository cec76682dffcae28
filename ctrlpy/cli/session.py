"""One run of an operator from the command line: prepare the cluster, run, and report."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import anyio
import click

from ctrlpy.cli import eventloop, memory, signals
from ctrlpy.cli.banner import banner
from ctrlpy.cli.flags import Settings
from ctrlpy.cli.plans import format_plan
from ctrlpy.cli.table import format_report
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.client.dry_run.cluster import DryRunCluster
from ctrlpy.client.plan import planning
from ctrlpy.controller import Reconciler
from ctrlpy.manager import Manager, Plugin
from ctrlpy.manager.debug import DEFAULT_ADDRESS
from ctrlpy.manager.endpoints import parse_address
from ctrlpy.manager.manager import Part, add_at_home, describe, runtime_of
from ctrlpy.manager.runtime import ManagerStopped
from ctrlpy.model import GroupVersionKind, Unstructured
from ctrlpy.rest import Config, ConfigError, ConnectionFailed
from ctrlpy.telemetry import tracing
from ctrlpy.telemetry.logs import configure_logging, get_logger
from ctrlpy.telemetry.tracebacks import describe_error

if TYPE_CHECKING:
    from ctrlpy.sandbox import Sandbox

log = get_logger(__name__)

_APPLY_MANAGER = "ctrlpy-apply"

lent_sandbox: ContextVar["Sandbox | None"] = ContextVar("lent_sandbox", default=None)
"""What `--sandbox` starts and stops in place of a new one."""


def run(parts: Sequence[Part], settings: Settings) -> int:
    """Returns the exit code."""
    configure_logging(level=settings.log_level, log_format=settings.log_format or "text")
    try:
        with signals.interrupting(), contextlib.ExitStack() as stack:
            objects = _load(settings)
            sandbox = stack.enter_context(_sandbox()) if settings.sandbox else None
            config = (
                Config.load(kubeconfig=sandbox.kubeconfig) if sandbox else settings.load_config()
            )
            if config.in_cluster and not settings.log_format:
                configure_logging(level=settings.log_level, log_format="json")
            stack.enter_context(tracing.exporting(parts[0].name))
            session = _Session(parts, settings, config, sandbox, objects)
            memory.calm_collector()
            with (
                signals.exit_timer() as timer,
                asyncio.Runner(loop_factory=eventloop.new_loop) as loop,
            ):
                return loop.run(session.run(timer))
    except KeyboardInterrupt:
        return 1 if settings.once else 0
    except Exception as error:
        # ctrlpy's own errors say what to do. Any other is a bug, and needs its traceback.
        ours = type(error).__module__.startswith("ctrlpy.")
        if not ours:
            log.exception("the operator failed")
        click.echo(f"Error: {error if ours else describe_error(error)}", err=True)
        return 1


class _StandIns(Plugin):
    """Adds the stand-ins as a plugin's parts, so that no CRD is generated from their models."""

    name = "stand-ins"

    def __init__(self, reconcilers: Sequence[Reconciler[Any]]) -> None:
        self._reconcilers = reconcilers

    def setup(self, manager: Manager) -> None:
        for reconciler in self._reconcilers:
            add_at_home(manager, reconciler)


class _Session:
    """Builds the manager, prepares the cluster for it, runs it and prints the report."""

    def __init__(
        self,
        parts: Sequence[Part],
        settings: Settings,
        config: Config,
        sandbox: "Sandbox | None",
        objects: Sequence[Unstructured],
    ) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self._objects = objects
        self._stand_ins = _stand_ins(parts) if sandbox and not settings.dry_run else []
        self._exit_code = 1 if settings.once else 0
        options = settings.manager_options()
        if sandbox and not settings.once and settings.debug_bind_address is None:
            options["debug_bind_address"] = _free_debug_address()
        self._manager = Manager(*parts, _StandIns(self._stand_ins), config=config, **options)
        self._spec = describe(self._manager)
        self._manager.add_runnable(self._accompany, leader_only=False)
        self._manager.add_runnable(memory.keep_tidy, leader_only=False)

    async def run(self, last_resort: signals.ExitTimer) -> int:
        with anyio.CancelScope() as preparing, signals.stopping(preparing.cancel, last_resort):
            await self._prepare()
        if not preparing.cancel_called:
            with signals.stopping(self._manager.stop, last_resort):
                await self._manager.run()
        return self._exit_code

    async def _prepare(self) -> None:
        manager, sandbox = self._manager, self._sandbox
        self._spec.check()
        if self._settings.once and not sandbox:
            await _require_reachable(manager.config)
        if not (sandbox or self._settings.install_crds):
            return
        from ctrlpy.codegen.install import install_crds

        # A sandbox is furnished for real even for a dry run, which would else have nothing to show.
        cluster = runtime_of(manager).cluster
        with planning(cluster.plan if isinstance(cluster, DryRunCluster) and not sandbox else None):
            async with Client.connect(manager.config) as client:
                await install_crds(client, self._spec, stand_ins=sandbox is not None)
                if sandbox and self._settings.dry_run:
                    await self._apply(client)
                    self._objects = ()
        if sandbox:
            # The garbage collector is slow to notice CRDs that come after it.
            await anyio.to_thread.run_sync(sandbox.start_controller_manager)

    async def _accompany(self) -> None:
        manager = self._manager
        if self._sandbox:
            debug = manager.addresses.get("debug")
            click.echo(banner(self._sandbox, self._stand_ins, debug), err=True)
        try:
            if self._objects:
                await self._wait_for_webhooks()
                await self._apply(manager.client)
            if not self._settings.once:
                return
            await manager.wait_settled()
        except ManagerStopped:
            return
        hidden = {stand_in.name for stand_in in self._stand_ins}
        states = [s for s in manager.report() if s.failing or s.controller not in hidden]
        if self._settings.dry_run:
            click.echo(format_plan(manager.plan()))
            states = [state for state in states if state.failing or state.key is None]
        if states or not self._settings.dry_run:
            click.echo(format_report(states))
        self._exit_code = int(any(state.failing for state in states))
        manager.stop()

    async def _wait_for_webhooks(self) -> None:
        if webhooks := self._spec.webhooks:
            await runtime_of(self._manager).wait_for_webhooks()
            if self._sandbox:
                await webhooks.wait_in_force(self._manager.client)

    async def _apply(self, client: Client) -> None:
        from ctrlpy.applyset import apply_all

        client = client.with_field_manager(_APPLY_MANAGER)
        namespace = next(iter(self._settings.namespace), self._manager.config.namespace)
        await apply_all(client, self._objects, namespace=namespace)
        # In a sandbox, samples bring the status that absent controllers would have reported.
        for obj in self._objects if self._sandbox else ():
            resource = await backend_of(client).cluster.discovery.resolve(obj.gvk)
            if obj.get("status") and "status" in resource.subresources:
                obj.metadata.namespace = obj.namespace or namespace
                await client.patch(obj, {"status": obj["status"]}, subresource="status")
        log.info("applied the manifests", objects=len(self._objects))


async def _require_reachable(config: Config) -> None:
    try:
        async with Client.connect(config) as client:
            await backend_of(client).cluster.discovery.resolve(
                GroupVersionKind("", "v1", "Namespace")
            )
    except ConnectionFailed as error:
        raise ConfigError(
            f"the cluster cannot be reached ({error}); check --kubeconfig and --context, "
            "or pass --sandbox"
        ) from None


def _load(settings: Settings) -> list[Unstructured]:
    if not settings.apply:
        return []
    from ctrlpy import manifests

    return [obj for path in settings.apply for obj in manifests.load(path)]


def _sandbox() -> "Sandbox":
    from ctrlpy.sandbox import Sandbox

    return lent_sandbox.get() or Sandbox()


def _stand_ins(parts: Sequence[Part]) -> list[Reconciler[Any]]:
    from ctrlpy.sandbox.node import stand_ins_for

    return stand_ins_for(parts)


def _free_debug_address() -> str:
    host, port = parse_address(DEFAULT_ADDRESS)
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return f"{host}:0"
    return DEFAULT_ADDRESS
