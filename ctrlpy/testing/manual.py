"""Passes that run only when a test asks for one."""

import asyncio
import math

from ctrlpy.context import Pass
from ctrlpy.controller import Result
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.failures import Outdated
from ctrlpy.manager import readiness
from ctrlpy.manager.runtime import Runtime
from ctrlpy.model import Request, Resource

_CATCH_UP_SECONDS = 30


class ManualPasses:
    """Takes the controllers and runnables from a manager. Its cache and webhooks run as usual."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._controllers, runtime.controllers = runtime.controllers, []
        runtime.runnables, runtime.leaders_runnables = [], []

    async def run(self, obj: Resource, name: str | None) -> Result | None:
        __tracebackhide__ = True
        controller = self._choose(obj, name)
        await self._catch_up()
        if absent := controller.absent_kinds:
            raise AssertionError(f"{controller.name} cannot run: install {', '.join(absent)}")
        key = controller.intake.normal(Request(obj.name, obj.namespace))
        self._require_watched(controller, key)
        try:
            with Pass(controller.name, str(key)) as running:
                return await controller.passes.run(key, await controller.passes.find(key), running)
        except Outdated as error:
            raise error.__cause__ or error from None
        finally:
            await self._runtime.events.send(due_by=math.inf)

    def _choose(self, obj: Resource, name: str | None) -> Controller:
        kind = (obj.gvk.group, obj.gvk.kind)
        able = [each for each in self._controllers if kind in each.feed.reconciled_kinds]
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
        cache = self._runtime.cluster.cache
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await cache.catch_up()
        except TimeoutError:
            why = "; ".join(readiness.watch_errors(cache)) or "events are not arriving"
            raise AssertionError(f"the cache cannot catch up with the server: {why}") from None
