"""In the operator's process: reports each write, and strikes at the one that the checker chose.

It wraps methods of ctrlpy's own classes, so that an operator which is not being checked has no
hook to pay for. A proxy could not tell the line of a write, nor kill before the answer is used.
"""

import asyncio
import dataclasses
import os
import re
import signal
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec

from ctrlpy.check.messages import Fault, Write
from ctrlpy.check.places import Places
from ctrlpy.client.sync import LoopAccess
from ctrlpy.context import current_pass
from ctrlpy.rest import Connection, ConnectionFailed
from ctrlpy.rest.bridge import BridgeSession

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/v[^/]+(?:/namespaces/[^/]+(?=/(?!status$|finalize$)))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>.+))?$"
)
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_NOT_STATE = re.compile(r"events|leases|\w+reviews")
_LOST = "the connection was closed before the answer was complete"

_place_in_thread: ContextVar[str] = ContextVar("place_in_thread", default="")


class Interceptor:
    """There is one in a process, and it stays until the process dies."""

    def __init__(self, tell: Callable[[Write], None], places: Places, server: str) -> None:
        self.reconcilers: dict[str, Any] = {}
        self.webhooks_in_force = asyncio.Event()
        self.under_way = 0
        self._tell, self._places, self._server = tell, places, server
        self.arm(None)

    def arm(self, fault: Fault | None) -> None:
        self._fault = fault
        self._begun: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def install(self) -> None:
        request, bridged, run = Connection.request, BridgeSession.request, LoopAccess.run

        async def own_request(
            connection: Connection, method: str, path: str, **options: Any
        ) -> Any:
            write = self._describe(method, path, options.get("params"), options["action"])
            if write is None:
                return await request(connection, method, path, **options)
            await self._before(write)
            try:
                response = await request(connection, method, path, **options)
            finally:
                self.under_way -= 1
            here = connection.config.server == self._server
            if self._after(_with_answer(write, response.status, response.body) if here else write):
                error = ConnectionFailed(f"{write.action}: {_LOST}")
                error.may_have_landed = True
                raise error
            return response

        async def bridged_request(
            session: BridgeSession, method: str, url: str, **options: Any
        ) -> Any:
            parts = urlsplit(str(url))
            write = self._describe(method.upper(), parts.path, parts.query, "")
            if write is None:
                return await bridged(session, method, url, **options)
            await self._before(write)
            try:
                response = await bridged(session, method, url, **options)
                body = await response.read()
            finally:
                self.under_way -= 1
            here = str(url).startswith(self._server)
            if response.ok and self._after(
                _with_answer(write, response.status, body) if here else write
            ):
                raise aiohttp.ServerDisconnectedError
            return response

        def run_for_thread(access: LoopAccess, call: Any) -> Any:
            token = _place_in_thread.set(self._places.of_caller())
            try:
                return run(access, call)
            finally:
                _place_in_thread.reset(token)

        for owner, name, wrapper in (
            (Connection, "request", own_request),
            (BridgeSession, "request", bridged_request),
            (LoopAccess, "run", run_for_thread),
        ):
            setattr(owner, name, wrapper)

    def _describe(self, method: str, path: str, query: Any, action: str) -> Write | None:
        """None for a request that leaves no state of the operator's own."""
        target = _PATH.search(path) if method in _VERBS else None
        if not target or _NOT_STATE.fullmatch(target["plural"]) or "dryRun" in (query or ()):
            return None
        place, running = self._places.of_caller() or _place_in_thread.get(), current_pass.get()
        if not (place or running or self.webhooks_in_force.is_set()):
            return None
        if not place and running and (reconciler := self.reconcilers.get(running.controller)):
            place = self._places.of_function(reconciler.reconcile)
            place = place and f"made by ctrlpy for the pass at {place}"
        verb = action.partition(" ")[0] or _VERBS[method]
        return Write(
            label="-".join(filter(None, (verb, target["plural"], target["subresource"]))),
            action=action or f"{verb} {path}",
            place=place,
            controller=running.controller if running else "",
            resource=(target["group"] or "", target["plural"]),
        )

    async def _before(self, write: Write) -> None:
        if write.controller:
            # In a cluster they would have been registered long before.
            await self.webhooks_in_force.wait()
        self._begun[write.label] += 1
        if self._fault == ("crash-before", write.label, self._begun[write.label]):
            self._die(write)
        self.under_way += 1

    def _after(self, write: Write) -> bool:
        """Returns whether the answer is to be lost."""
        self._counts[write.label] += 1
        if self._fault == ("crash", write.label, self._counts[write.label]):
            self._die(write)
        lost = self._fault == ("lose", write.label, self._counts[write.label])
        self._tell(dataclasses.replace(write, struck=lost))
        return lost

    def _die(self, write: Write) -> None:
        self._tell(dataclasses.replace(write, struck=True))
        os.killpg(os.getpid(), signal.SIGKILL)


def _with_answer(write: Write, status: int, body: bytes) -> Write:
    try:
        metadata = msgspec.json.decode(body)["metadata"]
        version = int(metadata["resourceVersion"])
    except (msgspec.DecodeError, KeyError, TypeError, ValueError):
        return write
    if write.label.startswith("delete"):
        # The version in the answer to a deletion need not be that of any event.
        return write
    action = write.action + metadata["name"] if write.action.endswith(("/", " ")) else write.action
    created = metadata.get("uid", "") if status == 201 else ""
    return dataclasses.replace(write, action=action, created=created, version=version)
