"""One run of an operator from the command line: prepare the cluster, run, and report."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import anyio
import click

from ctrlpy.cli import signals
from ctrlpy.cli.flags import Settings
from ctrlpy.cli.table import format_report
from ctrlpy.client import Client
from ctrlpy.controller import Reconciler
from ctrlpy.manager import Manager, Plugin
from ctrlpy.manager.assembly import Part
from ctrlpy.model import Unstructured
from ctrlpy.rest import Config
from ctrlpy.telemetry.logs import configure_logging, get_logger

if TYPE_CHECKING:
    from ctrlpy.sandbox import Sandbox

log = get_logger(__name__)

_APPLY_MANAGER = "ctrlpy-apply"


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
            session = _Session(parts, settings, config, sandbox, objects)
            with (
                signals.exit_timer() as timer,
                asyncio.Runner(loop_factory=_loop_factory()) as loop,
            ):
                return loop.run(session.run(timer))
    except KeyboardInterrupt:
        return 1 if settings.once else 0
    except Exception as error:
        # ctrlpy's own errors say what to do. Any other is a bug, and needs its traceback.
        if not type(error).__module__.startswith("ctrlpy."):
            log.exception("the operator failed")
        click.echo(f"Error: {error}", err=True)
        return 1


class _Session:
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
        self._stand_ins = _stand_ins(parts) if sandbox else []
        self._exit_code = 1 if settings.once else 0
        self._manager = Manager(
            *parts, *self._stand_ins, config=config, **settings.manager_options()
        )
        self._manager._from_plugins += self._stand_ins
        self._manager.add_runnable(self._accompany, leader_only=False)

    async def run(self, last_resort: threading.Timer) -> int:
        with anyio.CancelScope() as preparing, signals.stopping(preparing.cancel, last_resort):
            await self._prepare()
        if not preparing.cancel_called:
            with signals.stopping(self._manager.stop, last_resort):
                await self._manager.run()
        return self._exit_code

    async def _prepare(self) -> None:
        manager, sandbox = self._manager, self._sandbox
        manager._check()
        if sandbox or self._settings.install_crds:
            from ctrlpy.codegen.install import install_crds

            async with Client.connect(manager.config) as client:
                await install_crds(client, manager, stand_ins=sandbox is not None)
        if sandbox:
            # The garbage collector is slow to notice CRDs that come after it.
            await anyio.to_thread.run_sync(sandbox.start_controller_manager)
            click.echo(_banner(sandbox, self._stand_ins), err=True)

    async def _accompany(self) -> None:
        manager = self._manager
        try:
            if self._objects:
                await self._wait_for_webhooks()
                await self._apply()
            if not self._settings.once:
                return
            await manager.wait_settled()
        except RuntimeError:
            if manager._stopping:
                return
            raise
        hidden = {stand_in.name for stand_in in self._stand_ins}
        states = [s for s in manager.report() if s.failing or s.controller not in hidden]
        click.echo(format_report(states))
        self._exit_code = int(any(state.failing for state in states))
        manager.stop()

    async def _wait_for_webhooks(self) -> None:
        if webhooks := self._manager._added_webhooks:
            await self._manager._wait_for_webhooks()
            if self._sandbox:
                await webhooks._wait_in_force(self._manager.client)

    async def _apply(self) -> None:
        from ctrlpy.applyset import apply_all

        client = self._manager.client.with_field_manager(_APPLY_MANAGER)
        namespace = next(iter(self._settings.namespace), self._manager.config.namespace)
        await apply_all(client, self._objects, namespace=namespace)
        # In a sandbox, samples bring the status that absent controllers would have reported.
        for obj in self._objects if self._sandbox else ():
            resource = await client._cluster.discovery.resolve(obj.gvk)
            if obj.get("status") and "status" in resource.subresources:
                obj.metadata.namespace = obj.namespace or namespace
                await client.patch(obj, {"status": obj["status"]}, subresource="status")
        log.info("applied the manifests", objects=len(self._objects))


def _load(settings: Settings) -> list[Unstructured]:
    if not settings.apply:
        return []
    from ctrlpy import manifests

    return [obj for path in settings.apply for obj in manifests.load(path)]


def _sandbox() -> "Sandbox":
    from ctrlpy.sandbox import Sandbox

    return Sandbox()


def _stand_ins(parts: Sequence[Part]) -> list[Reconciler[Any]]:
    from ctrlpy.sandbox.node import NodeStandIn

    plugins = [part for part in parts if isinstance(part, Plugin)]
    return [NodeStandIn(), *(each for plugin in plugins for each in plugin.stand_ins())]


def _banner(sandbox: "Sandbox", stand_ins: Sequence[Reconciler[Any]]) -> str:
    roles = [f"  {each.name}: {(each.__doc__ or '').strip()}".splitlines()[0] for each in stand_ins]
    return "\n".join(
        [
            f"\nThe sandbox is a real API server at {sandbox.url}, removed when this program ends.",
            "Stand-ins:",
            *roles,
            "To look around, from another terminal:",
            f"  {sandbox.kubectl_command} get crds,namespaces\n",
        ]
    )


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop] | None:
    try:
        import uvloop
    except ImportError:
        return None
    return uvloop.new_event_loop
