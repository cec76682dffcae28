"""Requests and watches against one API server."""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Literal, Self

import anyio

from ctrlpy.rest.attempts import Attempts, Response
from ctrlpy.rest.backoff import Backoff
from ctrlpy.rest.bridge import BridgeSession, open_api_client
from ctrlpy.rest.config import Config
from ctrlpy.rest.credentials import Credentials, Identity
from ctrlpy.rest.errors import ApiError, ConnectionFailed, Unauthorized, with_origin
from ctrlpy.rest.pool import Call
from ctrlpy.rest.silence import Exchange
from ctrlpy.rest.status import is_refusal, is_transient
from ctrlpy.rest.timers import Timers

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

# On a slow server every Lease has up to three requests under way, and there can be 256 shards.
_CAPACITY = {"request": 64, "lease": 800}
_MAX_ATTEMPTS = 5
_MAX_WAIT_SECONDS = 60
_CLOSE_SECONDS = 2
_DEFAULT_TIMERS = Timers()


class Connection:
    """An async context manager, which may be entered and left in different tasks.

    Up to 64 requests run at once. Lease requests have places of their own, and watches take none.
    """

    def __init__(self, config: Config, *, timers: Timers = _DEFAULT_TIMERS) -> None:
        self.config = config
        self.timers = timers
        self.lent = False
        """Whether another library has had the credentials. Nobody is told of its writes."""
        self.origin = config.server
        """Marks the errors of its requests, to tell one cluster's trouble from another's."""
        self._credentials = Credentials(config._cluster, config._user, timers)
        self._is_open = False

    @property
    def is_open(self) -> bool:
        return self._is_open

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this Connection is already open")
        self._credentials.open()
        self._lanes = {lane: asyncio.Semaphore(places) for lane, places in _CAPACITY.items()}
        self._attempts = Attempts(self.config._cluster, self.timers)
        self._is_open = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._is_open = False
        # A cancelled scope would cut each wait short, and leave sockets and a plugin behind.
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
            try:
                await self._attempts.close()
            finally:
                await self._credentials.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        action: str,
        params: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        lane: Literal["request", "lease"] = "request",
        repeatable: bool = False,
        sensitive: bool = False,
        before_send: Callable[[], None] | None = None,
        timeout: float | None = None,
        max_bytes: int | None = None,
        compress: bool = False,
    ) -> Response:
        """Send a request, in up to five attempts, and read an answer of up to 256 MiB.

        Args:
            path: Already quoted.
            action: What the request is for. Error messages begin with it.
            repeatable: This write may be sent again even if an earlier attempt may have landed.
            sensitive: The object holds secrets, so errors must not quote the server freely.
            before_send: Called just before each attempt is sent. It may raise to prevent that.
            timeout: Bounds the whole call, with all its waits and attempts.
            max_bytes: A lower limit for the answer. A longer one raises `TooLarge`.
            compress: The answer may be long, so ask for gzip unless the server is on loopback.
        """
        self._require_open(action)
        is_write = method != "GET"
        call = Call(
            action, method, path, params, accept, body, content_type, sensitive and is_write
        )
        call.max_bytes, call.compress = max_bytes, compress
        backoff = Backoff(self.timers.retry, self.timers.retry * 8)
        limit = self.timers.request if timeout is None else math.inf
        in_doubt = renewed = was_silent = False
        attempts, waited = 0, 0.0
        running: Exchange | None = None
        error: ApiError | None = None
        try:
            async with asyncio.timeout(timeout):
                while True:
                    attempts += 1
                    async with self._lanes[lane]:
                        identity = await self._credentials.current(action)
                        impatient = not is_write and not was_silent
                        running = exchange = Exchange(before_send, impatient, limit=limit)
                        outcome = await self._attempts.request(call, identity, exchange)
                    if isinstance(outcome, Response):
                        return outcome
                    if exchange.veto:
                        break
                    running, error = None, outcome
                    in_doubt |= is_write and exchange.sent and not is_refusal(error)
                    may_repeat = repeatable or not in_doubt
                    # Credentials are renewed even if this request cannot profit from it.
                    if not renewed and await self._renew(identity, error, action) and may_repeat:
                        renewed = True
                        continue
                    wait = backoff.next() + (error.retry_after or 0)
                    waited += wait
                    if (
                        not (may_repeat and is_transient(error) and self._is_open)
                        or attempts >= _MAX_ATTEMPTS
                        or (was_silent and exchange.failure)
                        or waited > min(_MAX_WAIT_SECONDS, timeout or math.inf)
                    ):
                        raise error
                    was_silent |= bool(exchange.failure)
                    await asyncio.sleep(wait)
        except TimeoutError:
            if running:
                self._attempts.abandon(call)
            last = f" (before that: {error.message.removeprefix(f'{action}: ')})" if error else ""
            error = ConnectionFailed(f"{action}: no answer within {timeout:g} s{last}")
            error.may_have_landed = in_doubt or bool(is_write and running and running.sent)
            raise with_origin(error, self.origin) from None
        except ApiError as final:
            final.may_have_landed = in_doubt or bool(is_write and running and running.sent)
            with_origin(final, self.origin)
            raise
        raise exchange.veto

    @asynccontextmanager
    async def watch(
        self,
        path: str,
        *,
        action: str,
        params: Mapping[str, str] | None = None,
        accept: str = "application/json",
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """Open a watch, which yields batches of whole lines of up to 64 MiB each.

        The server ends it after some seconds, and the caller then opens the next. A reset, a
        partial last line or silence raises ConnectionFailed. Only new credentials cause a retry.
        """
        self._require_open(action)
        seconds = max(1, round(self.timers.watch * random.uniform(1.8, 2)))
        ours = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        call = Call(action, "GET", path, {**(params or {}), **ours}, accept)
        for may_renew in (True, False):
            identity = await self._credentials.current(action)
            async with self._attempts.watch(call, identity, seconds) as outcome:
                if not isinstance(outcome, ApiError):
                    yield outcome
                    return
            if not (may_renew and await self._renew(identity, outcome, action)):
                raise outcome

    def api_client(
        self, *, websocket: bool = False, before_send: Callable[[], None] | None = None
    ) -> AbstractAsyncContextManager["ApiClient"]:
        """A kubernetes-asyncio `ApiClient` on the same, renewed credentials, for `async with`.

        Args:
            websocket: Give the `WsApiClient` that exec, attach and port-forward need.
            before_send: Called before each write and each websocket. It may raise to prevent it.
        """
        self._require_open("open an ApiClient")
        self.lent = True
        return open_api_client(
            self.config._cluster,
            self._credentials,
            self.timers,
            websocket=websocket,
            before_send=before_send,
        )

    def session(self, *, before_send: Callable[[], None]) -> BridgeSession:
        """What another library can use as its aiohttp session. The caller closes it."""
        self._require_open("open a session")
        self.lent = True
        return BridgeSession(self.config._cluster, self._credentials, self.timers, before_send)

    def drop_idle(self) -> None:
        """Drop the pooled connections, so that the next request cannot go out on a silent one."""
        self._attempts.drop_idle()

    def _require_open(self, action: str) -> None:
        if not self._is_open:
            raise RuntimeError(
                f"{action}: not connected; use `async with`, or await manager.wait_started()"
            )

    async def _renew(self, identity: Identity, error: ApiError, action: str) -> bool:
        """Whether other credentials are now at hand that might mend this error."""
        # With TLS 1.3 a refused client certificate looks like any other reset.
        if not (self._is_open and isinstance(error, Unauthorized | ConnectionFailed)):
            return False
        return await self._credentials.replace(identity, action, rejected=error.code == 401)
