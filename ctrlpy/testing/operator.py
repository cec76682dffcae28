"""A manager that runs in the background of a test."""

import asyncio
from collections import Counter
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, Self

from ctrlpy.client import Client
from ctrlpy.codegen.install import install_crds
from ctrlpy.manager import Manager
from ctrlpy.manager.assembly import Part
from ctrlpy.rest import Config
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing.identity import ServiceAccountIdentity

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
        options: Passed on to `Manager`.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *parts: Part,
        kubeconfig: Path | None = None,
        install_crds: bool = True,
        least_privilege: bool = False,
        **options: Any,
    ) -> None:
        self._admin = Config.load(kubeconfig=sandbox.kubeconfig)
        kubeconfig = kubeconfig or sandbox.kubeconfig
        self._identity = None
        if least_privilege:
            self._identity = ServiceAccountIdentity(kubeconfig, sandbox.directory)
            kubeconfig = self._identity.kubeconfig
        config = Config.load(kubeconfig=kubeconfig)
        options = {"config": config, "in_sandbox": True, "shutdown_timeout": 2.0, **options}
        self.manager = Manager(*parts, **options)
        self._install_crds = install_crds
        self._task: asyncio.Task[None] | None = None
        self._registration: tuple[str, str | None] | None = None

    async def __aenter__(self) -> Self:
        self.manager._check()
        if webhooks := self.manager._added_webhooks:
            self._registration = self._admin.server, webhooks.options.name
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

    async def settle(self, *, quiet: float = 0.3, timeout: float = 60.0) -> None:
        """Wait until nothing is queued or running, and nothing was written for `quiet` seconds.

        The manager first catches up with everything that was written before this call.
        """
        try:
            async with asyncio.timeout(timeout):
                await self._while_running(self._settle(quiet))
        except TimeoutError:
            busy = ", ".join(each.name for each in self.manager._controllers if not each.idle)
            why = f"still at work: {busy}" if busy else "writes keep coming"
            raise AssertionError(f"not settled after {timeout:g} s; {why}") from None

    async def stop(self) -> None:
        """Stop the manager gracefully. If it had failed, this raises why, once."""
        task, self._task = self._task, None
        try:
            if task:
                self.manager.stop()
                await task
        finally:
            await self._unregister()

    async def _start(self, admin: Client) -> None:
        if self._install_crds:
            await install_crds(admin, self.manager, stand_ins=True)
        if self._identity:
            await self._identity.grant(admin, self.manager)
        # Fixtures are set up and torn down in different tasks, which a task group cannot span.
        self._task = asyncio.create_task(self.manager.run(), name="manager")
        await self._while_running(self.manager._wait_for_webhooks())
        if webhooks := self.manager._added_webhooks:
            await webhooks._wait_in_force(admin)

    async def _unregister(self) -> None:
        registration, self._registration = self._registration, None
        if registration is None:
            return
        self.manager.webhooks._unbind()
        _with_webhooks[registration] -= 1
        if not _with_webhooks[registration]:
            async with Client.connect(self._admin) as admin:
                await self.manager.webhooks._unregister(admin)

    async def _settle(self, quiet: float) -> None:
        await self.manager._cluster.cache.catch_up()
        await self.manager.wait_settled(quiet=quiet)

    async def _while_running(self, waiting: Awaitable[None]) -> None:
        try:
            await waiting
        except RuntimeError:
            if self.manager._stopping:
                await self.stop()
            raise
