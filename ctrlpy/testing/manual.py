"""Passes that run only when a test asks for one."""

import asyncio
import math
import os

from ctrlpy.controller import Result
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.passes import Outdated
from ctrlpy.manager import Manager, readiness
from ctrlpy.model import Request, Resource
from ctrlpy.telemetry.context import Pass, current_pass

_CATCH_UP_SECONDS = 30


class ManualPasses:
    """Takes the controllers and runnables from a manager. Its cache and webhooks run as usual."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._controllers, manager._controllers = manager._controllers, []
        for runnables in manager._runnables.values():
            runnables.clear()

    async def run(self, obj: Resource, name: str | None) -> Result | None:
        __tracebackhide__ = True
        controller = self._choose(obj, name)
        await self._catch_up()
        if absent := controller.absent_kinds:
            raise AssertionError(f"{controller.name} cannot run: install {', '.join(absent)}")
        key = controller.feed._normal(Request(obj.name, obj.namespace))
        running = Pass(controller.name, str(key), os.urandom(4).hex())
        token = current_pass.set(running)
        try:
            self._require_watched(controller, key)
            runner = controller._runner
            return await runner._call(key, await runner._find(key), running)
        except Outdated as error:
            raise error.__cause__ or error from None
        finally:
            running.ended = True
            current_pass.reset(token)
            await self._manager._events.send(due_by=math.inf)

    def _choose(self, obj: Resource, name: str | None) -> Controller:
        kind = (obj.gvk.group, obj.gvk.kind)
        able = [each for each in self._controllers if kind in each.feed._owner_kinds]
        names = ", ".join(each.name for each in able)
        if not able:
            raise ValueError(f"no reconciler of this operator is for {obj.gvk.kind}")
        chosen = [each for each in able if name in (None, each.name)]
        if len(chosen) != 1:
            raise ValueError(f"for {obj.gvk.kind}, pass controller= with one of: {names}")
        return chosen[0]

    def _require_watched(self, controller: Controller, key: Request) -> None:
        if not controller.watch.informer_for(key.namespace):
            raise ValueError(
                f"{controller.name} does not watch the namespace of {key}: pass namespaces="
            )

    async def _catch_up(self) -> None:
        cache = self._manager._cluster.cache
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await cache.catch_up()
        except TimeoutError:
            why = "; ".join(readiness.watch_errors(cache)) or "events are not arriving"
            raise AssertionError(f"the cache cannot catch up with the server: {why}") from None
