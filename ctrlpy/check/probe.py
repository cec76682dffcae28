"""In the operator's process: runs the manager, and tells the checker what it is doing."""

import asyncio
import threading
from multiprocessing.connection import Connection

import anyio

from ctrlpy.check.interception import Interceptor
from ctrlpy.check.messages import Arm, Failure, Key, Launch, Started, Status
from ctrlpy.check.places import Places
from ctrlpy.client import Client
from ctrlpy.controller import RetryError, TerminalError
from ctrlpy.controller.controller import Controller
from ctrlpy.fleet.hub import Hub
from ctrlpy.manager import Manager
from ctrlpy.manager.manager import describe, runtime_of
from ctrlpy.manager.readiness import watch_errors
from ctrlpy.model import Request
from ctrlpy.rest import NotFound
from ctrlpy.telemetry.tracebacks import leaves

_CATCH_UP_SECONDS = 2.0


class Probe:
    """Answers the checker from the manager's own event loop."""

    def __init__(self, manager: Manager, launch: Launch, line: Connection, places: Places) -> None:
        self._manager, self._line, self._places = manager, line, places
        self._runtime = runtime_of(manager)
        self._sending = threading.Lock()
        self._interceptor = Interceptor(self._send, places, manager.config.server)
        self._interceptor.arm(launch.fault)
        if launch.role == "webhooks":
            self._runtime.controllers.clear()
            self._runtime.fleet_work.clear()
            self._runtime.leaders_runnables.clear()
        self._hubs = [each for each in self._runtime.fleet_work if isinstance(each, Hub)]
        self._controllers = [*self._runtime.controllers, *(hub.controller for hub in self._hubs)]
        self._keys: set[tuple[Controller, Request]] = set()
        self._errors: dict[tuple[str, Request], tuple[str, bool]] = {}

    async def run(self, started: Started) -> None:
        self._interceptor.reconcilers = {each.name: each.reconciler for each in self._controllers}
        self._interceptor.install()
        for controller in self._controllers:
            self._note_errors(controller)
        answering = asyncio.create_task(self._answer(started))
        answering.add_done_callback(lambda _: self._manager.stop())
        await self._manager.run()
        if answering.done():
            answering.result()

    async def _answer(self, started: Started) -> None:
        await self._runtime.wait_for_webhooks()
        if webhooks := describe(self._manager).webhooks:
            async with Client.connect(
                self._manager.config, field_manager="check-webhooks"
            ) as admin:
                await webhooks.wait_in_force(admin)
        self._interceptor.webhooks_in_force.set()
        self._send(started)
        while True:
            await anyio.wait_readable(self._line.fileno())
            message = self._line.recv()
            if isinstance(message, Arm):
                self._interceptor.arm(message.fault)
                self._send(None)
                continue
            for controller, key in self._timers() if message.hasten else ():
                controller.queue.add(key, reason="requeue")
            self._send(await self._status())

    async def _status(self) -> Status:
        if not (busy := self._busy()):
            busy = ["the cache, which is behind"]
            with anyio.move_on_after(_CATCH_UP_SECONDS):
                await self._runtime.catch_up()
                busy = self._busy()
        if busy:
            return Status(busy=busy)
        timers, controllers = self._timers(), self._controllers
        loops = [each.hot_loops.diagnoses().get(key) for each, key in timers]
        return Status(
            timers=bool(timers) or any(each.declaration.tasks for each in controllers),
            failures=[
                Failure(
                    each.name,
                    _key(each, key),
                    failure.message,
                    *self._errors.get((each.name, key), ("", False)),
                )
                for each in controllers
                for key, failure in each.retries.failing.items()
            ],
            slowed=[(Key(loop.kind, name=loop.object.name), loop.fields) for loop in loops if loop],
            objects=len(self._keys),
            absent_kinds=[kind for each in controllers for kind in each.absent_kinds],
            members=self._members(),
        )

    def _members(self) -> dict[str, str]:
        seats = self._runtime.fleet.roster.seats if self._runtime.fleet else {}
        return {
            name: "" if seat.state.name == "slow" else seat.state.problem
            for name, seat in seats.items()
        }

    def _busy(self) -> list[str]:
        busy = watch_errors(self._runtime.cluster.cache)
        for controller in (each for each in self._controllers if not each.idle):
            passes = [f"the pass for {_key(controller, key)}" for key in controller.running]
            busy += passes or [f"the controller {controller.name}"]
        if fleet := self._runtime.fleet:
            fleet.review()
            busy += [fleet.error] if fleet.error else []
            if not (busy or all(hub.idle for hub in self._hubs)):
                busy.append("the connection to a member")
        return busy + ["a write"] * bool(self._interceptor.under_way and not busy)

    def _timers(self) -> list[tuple[Controller, Request]]:
        for each in self._controllers:
            keys = [*(entry.key for entry in each.watch.entries()), *each.retries.failing]
            self._keys.update((each, key) for key in keys)
        return [(each, key) for each, key in self._keys if each.queue.due_in(key) is not None]

    def _note_errors(self, controller: Controller) -> None:
        """The controller keeps only the text of an error, and a finding also needs its line."""
        failed = controller.retries.failed

        def noting(key: Request, error: Exception) -> None:
            waiting = all(
                isinstance(e, RetryError | TerminalError | NotFound) for e in leaves(error)
            )
            self._errors[controller.name, key] = self._places.of_error(error), waiting
            failed(key, error)

        vars(controller.retries)["failed"] = noting

    def _send(self, message: object) -> None:
        with self._sending:
            self._line.send(message)


def _key(controller: Controller, key: Request) -> Key:
    gvk = controller.declaration.reconciled.scope.versions[0]
    return Key(gvk.kind, key.namespace, key.name, gvk.group)
