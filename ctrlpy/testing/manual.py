"""Passes that run only when a test asks for one."""

import asyncio
import math
from contextlib import nullcontext

from ctrlpy.context import Pass
from ctrlpy.controller import Result
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.failures import Outdated, own_origin
from ctrlpy.manager import readiness
from ctrlpy.manager.runtime import Runtime
from ctrlpy.model import Request, Resource

_CATCH_UP_SECONDS = 30


class ManualPasses:
    """Takes the controllers and runnables from a manager. Its cache and webhooks run as usual."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._controllers, runtime.controllers = runtime.controllers, []
        runtime.runnables, runtime.leaders_runnables, runtime.fleet_work = [], [], []

    async def run(self, obj: Resource, name: str | None, member: str) -> Result | None:
        __tracebackhide__ = True
        await self._catch_up()
        controller, fleet = self._choose(obj, name, member), self._runtime.fleet
        session = fleet.roster.seats[member].session if fleet and member else None
        if absent := controller.absent_kinds:
            raise AssertionError(f"{controller.name} cannot run: install {', '.join(absent)}")
        key = controller.intake.normal(Request(obj.name, obj.namespace))
        self._require_watched(controller, key)
        origin = own_origin.set((session or self._runtime.cluster).connection.origin)
        try:
            place = session.entered() if session else nullcontext()
            with place, Pass(controller.name, str(key)) as running:
                return await controller.passes.run(key, await controller.passes.find(key), running)
        except Outdated as error:
            raise error.__cause__ or error from None
        finally:
            own_origin.reset(origin)
            await self._runtime.events.send(due_by=math.inf)
            if fleet:
                await fleet.flush_events()

    def _choose(self, obj: Resource, name: str | None, member: str) -> Controller:
        kind = (obj.gvk.group, obj.gvk.kind)
        known = [*self._controllers, *self._runtime.all_controllers()]
        able = [each for each in known if kind in each.feed.reconciled_kinds]
        places = sorted({each.cluster_name for each in able})
        if places and member not in places:
            choices = ", ".join(repr(place or None) for place in places)
            raise ValueError(f"for {obj.gvk.kind}, pass member= with one of: {choices}")
        able = [each for each in able if each.cluster_name == member]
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
                await self._runtime.catch_up()
        except TimeoutError:
            why = "; ".join(readiness.watch_errors(cache)) or "events are not arriving"
            raise AssertionError(f"the cache cannot catch up with the server: {why}") from None
