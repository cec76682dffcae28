"""A manager that runs in the background of a test."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from ctrlpy.cache.watch import CacheStopped
from ctrlpy.client import Client
from ctrlpy.codegen.install import install_crds
from ctrlpy.controller import Result
from ctrlpy.controller.retries import RIGHTS_HINT
from ctrlpy.manager import Manager
from ctrlpy.manager.manager import Part, describe, runtime_of
from ctrlpy.manager.runtime import ManagerStopped
from ctrlpy.model import Resource
from ctrlpy.rest import Config, ConnectionFailed
from ctrlpy.rest.config import with_user_agent
from ctrlpy.sandbox import Sandbox
from ctrlpy.sandbox.control_plane import controller_manager_runs
from ctrlpy.testing.identity import ServiceAccountIdentity
from ctrlpy.testing.manual import ManualPasses

_with_webhooks: Counter[tuple[str, str | None]] = Counter()
"""How many operators run, by API server and name of their webhook configurations."""


class Operator:
    """Installs the missing CRDs of `parts`, and runs them. Use it in an `async with` block.

    Its webhooks are in force once the block begins. They are removed when it ends, unless another
    `Operator` still runs as a replica of it.

    Args:
        kubeconfig: What the manager connects with, such as a fault proxy's. Default: the admin's.
        install_crds: False leaves the sandbox's CRDs as they are.
        least_privilege: Run as a ServiceAccount that has only the RBAC generated for `parts`.
        manual: Run no pass but those that `reconcile` asks for, and no source or runnable.
        controller_manager: Also run the garbage collector and the workload controllers.
        stand_ins: Also run, as the admin, the node stand-in and those of the plugins.
        options: Passed on to `Manager`.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *parts: Part,
        kubeconfig: Path | None = None,
        install_crds: bool = True,
        least_privilege: bool = False,
        manual: bool = False,
        controller_manager: bool = False,
        stand_ins: bool = False,
        **options: Any,
    ) -> None:
        self._sandbox = sandbox
        self._agent = f"operator-{secrets.token_hex(4)}"
        self._admin = Config.load(kubeconfig=sandbox.kubeconfig)
        kubeconfig = kubeconfig or sandbox.kubeconfig
        self._identity = None
        if least_privilege:
            self._identity = ServiceAccountIdentity(kubeconfig, sandbox.directory)
            kubeconfig = self._identity.kubeconfig
        config = options.pop("config", None) or Config.load(kubeconfig=kubeconfig)
        config = with_user_agent(config, self._agent)
        options = {"config": config, "in_sandbox": True, "shutdown_timeout": 2.0, **options}
        self.manager = Manager(*parts, **options)
        """The manager that runs. Its `config` holds the credentials."""
        self._runtime = runtime_of(self.manager)
        self._install_crds = install_crds
        self._manual = manual
        self._passes: ManualPasses | None = None
        self._controller_manager = controller_manager
        self._stand_ins = stand_ins
        self._companions = AsyncExitStack()
        self._task: asyncio.Task[None] | None = None
        self._registration: tuple[str, str | None] | None = None

    async def __aenter__(self) -> Self:
        self._spec = describe(self.manager)
        self._spec.check()
        if webhooks := self._spec.webhooks:
            self._registration = self._admin.server, webhooks.settings.name
            _with_webhooks[self._registration] += 1
        try:
            async with Client.connect(self._admin) as admin:
                await self._start(admin)
        except BaseException:
            await self.stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def reconcile(
        self, obj: Resource, *, controller: str | None = None, member: str | None = None
    ) -> Result | None:
        """Run one pass for `obj` as the server has it now. Return its result, or raise its error.

        It needs `manual=True`. `controller` chooses among several reconcilers of the kind, by name.
        `member` names the member of the fleet that has the object.
        """
        __tracebackhide__ = True
        if not self._manual:
            raise RuntimeError("this operator runs its passes by itself: start it with manual=True")
        if self._passes is None or self._task is None or self._task.done():
            await self.stop()
            raise RuntimeError("this operator is not running")
        if not isinstance(obj, Resource):
            raise TypeError(f"reconcile() takes an object, not {type(obj).__name__}")
        return await self._passes.run(obj, controller, member or "")

    async def settle(self, *, quiet: float = 0.3, timeout: float = 60.0) -> None:
        """Wait until nothing is queued or running, and nothing was written for `quiet` seconds.

        The manager first catches up with everything that was written before this call. With
        `least_privilege`, a pass that lacks a right fails the test.
        """
        try:
            async with asyncio.timeout(timeout):
                await self._while_running(self._settle(quiet))
        except TimeoutError:
            busy = ", ".join(each.name for each in self._runtime.work if not each.idle)
            why = f"still at work: {busy}" if busy else "writes keep coming"
            raise AssertionError(f"not settled after {timeout:g} s; {why}") from None
        for controller in self._runtime.all_controllers() if self._identity else ():
            if denials := [each for each in controller.retries.failing.values() if each.denied]:
                raise AssertionError(f"{controller.name}: {denials[0].message}; {RIGHTS_HINT}")

    async def stop(self) -> None:
        """Stop the manager gracefully. If it had failed, this raises why, once."""
        task, self._task = self._task, None
        try:
            if task:
                self.manager.stop()
                await task
        finally:
            async with self._companions:
                await self._unregister()

    async def _start(self, admin: Client) -> None:
        if self._install_crds:
            await install_crds(admin, self._spec, stand_ins=True)
        if self._identity:
            in_sandbox = isinstance(self._sandbox, Sandbox)
            await self._identity.grant(admin, self._spec, in_sandbox=in_sandbox)
        if self._spec.fleet:
            from ctrlpy.testing.members import prepare

            await prepare(self._spec, self._install_crds, least_privilege=bool(self._identity))
        if self._manual:
            self._passes = ManualPasses(self._runtime)
        # Fixtures are set up and torn down in different tasks, which a task group cannot span.
        self._task = asyncio.create_task(self.manager.run(), name="manager")
        await self._while_running(self._runtime.wait_for_webhooks())
        if webhooks := self._spec.webhooks:
            await webhooks.wait_in_force(admin)
        if self._stand_ins:
            await self._start_stand_ins(admin)
        # This comes last, because the garbage collector is slow to notice later CRDs.
        if self._controller_manager and not controller_manager_runs(self._sandbox):
            self._companions.callback(self._sandbox.stop_controller_manager, kill=True)
            await asyncio.to_thread(self._sandbox.start_controller_manager)

    async def _start_stand_ins(self, admin: Client) -> None:
        from ctrlpy.api.core_v1 import Node
        from ctrlpy.sandbox.node import NODE_NAME, stand_ins_for

        async def remove_node() -> None:
            async with Client.connect(self._admin) as client:
                if node := await client.find(Node, NODE_NAME):
                    await client.delete(node)

        if not await admin.find(Node, NODE_NAME):
            self._companions.push_async_callback(remove_node)
        parts = stand_ins_for(self._spec.parts)
        await self._companions.enter_async_context(
            Operator(self._sandbox, *parts, namespaces=self.manager.namespaces)
        )

    async def _unregister(self) -> None:
        registration, self._registration = self._registration, None
        if registration is None or self._spec.webhooks is None:
            return
        self._spec.webhooks.unbind()
        _with_webhooks[registration] -= 1
        if not _with_webhooks[registration]:
            async with Client.connect(self._admin) as admin:
                await self._spec.webhooks.unregister(admin)

    async def _settle(self, quiet: float) -> None:
        await self._runtime.catch_up()
        await self.manager.wait_settled(quiet=quiet)

    async def _while_running(self, waiting: Awaitable[None]) -> None:
        try:
            await waiting
        except (ManagerStopped, CacheStopped):
            await self.stop()
            raise
        except (ConnectionFailed, RuntimeError):
            # A manager that fails closes its connection, and its own error says more.
            if not self._runtime.cluster.connection.is_open:
                await self.stop()
            raise


async def revoke_rights(operator: Operator, admin: Client) -> None:
    """Delete the ServiceAccount and the roles that were made for `least_privilege`."""
    if identity := operator._identity:  # noqa: SLF001 - this module's own class
        await identity.revoke(admin)
