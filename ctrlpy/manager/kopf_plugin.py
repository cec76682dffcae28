"""Runs the kopf package's handlers as a part of an operator.

kopf gets a thread and an event loop of its own. On the main thread it would take over the signals,
and when it stops it cancels every task of its loop that began after it did.
"""

import asyncio
import functools
import importlib.util
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

import anyio

from ctrlpy.context import LeadershipLost, write_guard
from ctrlpy.controller.declaration import SetupError
from ctrlpy.manager.manager import Manager, Plugin, describe, runtime_of
from ctrlpy.model import Unstructured
from ctrlpy.rest.connection import Connection
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_SET_BY_THE_MANAGER = ("clusterwide", "namespace", "namespaces", "stop_flag", "vault")
_LOGIN_PRIORITY = 2**31
_SECONDS_BETWEEN_LOGINS = 1.0

_log_in: ContextVar[Callable[[], Awaitable[object]] | None] = ContextVar("log_in", default=None)
"""Several managers may share a registry, so its one login handler finds the right one here."""


class Kopf(Plugin):
    """Runs kopf's handlers while this replica leads, with the manager's credentials and namespaces.

    Import the modules that hold the handlers first. To have RBAC generated for the kinds that they
    handle, subclass it and list those in `uses` or `defines`.

    Args:
        arguments: Passed on to `kopf.operator`, such as `registry`, `settings` or `memo`.
    """

    name = "kopf"

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        if refused := [name for name in _SET_BY_THE_MANAGER if name in arguments]:
            raise SetupError(
                f"Kopf takes no {refused[0]}: the manager chooses the namespaces and the "
                "credentials, and stops kopf"
            )
        self._arguments = arguments

    def setup(self, manager: Manager) -> None:
        if importlib.util.find_spec("kopf") is None:
            raise SetupError("Kopf needs the kopf package: install ctrlpy[kopf]")
        if manager.namespace_selector:
            raise SetupError("kopf cannot select namespaces by label: name them with --namespace")
        crd = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
        manager.needs(crd, "list", "watch", namespace="*")
        manager.needs(Unstructured.of("v1", "Event"), "create")
        if manager.namespaces:
            manager.needs(Unstructured.of("v1", "Namespace"), "list", "watch", namespace="*")
        for versions in (*self.defines, *self.uses):
            kind = versions if isinstance(versions, type) else versions[0]
            manager.needs(kind, "get", "list", "watch", "patch")
            manager.needs(kind, "patch", subresource="status")
        manager.add_runnable(functools.partial(_run, manager, self._arguments), name=self.name)


async def _run(manager: Manager, arguments: Mapping[str, Any]) -> None:
    """Once cancelled, it ends only after kopf has, so that the Lease outlasts the handlers."""
    check_lease = write_guard.get() or (lambda: None)
    connection = Connection(manager.config, timers=runtime_of(manager).cluster.connection.timers)
    scope = {"namespaces": list(manager.namespaces), "clusterwide": not manager.namespaces}
    stop, outcome = threading.Event(), Future[None]()

    def in_thread() -> None:
        try:
            asyncio.run(_operate(connection, check_lease, stop, {**arguments, **scope}))
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    ended = asyncio.wrap_future(outcome)
    threading.Thread(target=in_thread, name="kopf", daemon=True).start()
    try:
        await asyncio.wait([ended])
    finally:
        stop.set()
        if not ended.done():
            await _wait_for_handlers(ended, check_lease, describe(manager).shutdown_timeout)
    ended.result()
    raise RuntimeError("kopf stopped without being asked to; see its lines in the log")


async def _wait_for_handlers(
    ended: asyncio.Future[None], check_lease: Callable[[], None], patience: float
) -> None:
    """A handler in a thread cannot be cancelled. It is waited for as long as the Lease is held."""
    while not ended.done():
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([ended], timeout=max(patience, 1))
            if not ended.done():
                check_lease()
                log.warning("waiting for kopf's handlers and daemons to end")
        except asyncio.CancelledError:
            continue  # The caller is passing on a cancellation already.
        except LeadershipLost:
            log.warning("kopf's handlers are still running, but the Lease is lost")
            return
    if error := ended.exception():
        log.error("kopf failed while stopping", exc_info=error)


async def _operate(
    connection: Connection,
    check_lease: Callable[[], None],
    stop: threading.Event,
    arguments: Mapping[str, Any],
) -> None:
    import kopf

    session: Any = None

    async def log_in() -> object:
        nonlocal session
        if session is not None:
            # kopf asks again after a 401, which renewing the credentials has failed to mend.
            await session.close()
            await asyncio.sleep(_SECONDS_BETWEEN_LOGINS)
        session = connection.session(before_send=check_lease)
        return kopf.AiohttpSession(
            aiohttp_session=session,
            server=connection.config.server,
            default_namespace=connection.config.namespace,
            priority=_LOGIN_PRIORITY,
        )

    _log_in.set(log_in)
    kopf.on.login(id="ctrlpy", registry=arguments.get("registry"))(_login_handler)
    # The Lease takes the place of kopf's peering.
    keywords: dict[str, Any] = {"standalone": True, **arguments}
    async with connection:
        try:
            await kopf.operator(stop_flag=stop, **keywords)
        finally:
            stop.set()  # kopf waits for the flag in a thread, which would keep its loop open.
            if session is not None:
                await session.close()


async def _login_handler(**_: Any) -> Any:
    log_in = _log_in.get()
    return await log_in() if log_in else None
