"""Webhooks at work: every replica serves and reloads its certificate, and the leader registers.

Neither loop waits for the cache, and serving does not wait for the Lease: both may need a webhook.
"""

from __future__ import annotations

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import anyio

from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.cache.signal import Signal
from ctrlpy.client import Client
from ctrlpy.controller.outcomes import describe
from ctrlpy.model import Request
from ctrlpy.rest import Backoff
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.webhook.declaration import Declaration
from ctrlpy.webhook.options import Settings
from ctrlpy.webhook.registration import Registrar
from ctrlpy.webhook.server import Server

if TYPE_CHECKING:
    from ctrlpy.webhook.certificates import Credentials, Source

log = get_logger(__name__)

Listener = Callable[[], Awaitable[object]]

_LISTENER_SECONDS = 120.0


class WebhooksNotReady(RuntimeError):
    """The webhooks cannot be served or registered."""


class Runtime:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        served: Sequence[Declaration],
        registrar: Registrar | None,
        listeners: Sequence[Listener],
        state: Signal,
    ) -> None:
        self.credentials: Credentials | None = None
        self.registered = False
        self.errors: dict[str, str] = {}
        self._settings = settings
        self._client = client
        self._served = served
        self._registrar = registrar
        self._state = state
        self._source = _source(settings, client) if served else None
        self._server = Server()
        self._listening = False
        self._loading = anyio.Lock()
        self._listeners = listeners
        self._told: dict[Listener, bytes | None] = {}

    @property
    def serving(self) -> bool:
        return self.credentials is not None or not self._served

    @property
    def bundle(self) -> bytes | None:
        return self.credentials.bundle if self.credentials else None

    def serve(self, listener: socket.socket) -> AbstractAsyncContextManager[None]:
        self._listening = True
        return self._server.serving(listener, self._served)

    async def check(self) -> None:
        """Registration is left out: an unready replica is not called, which mends nothing."""
        if not self.serving:
            raise WebhooksNotReady(self.errors.get("certificate", "there is no certificate yet"))
        if self.credentials and self.credentials.seconds_left <= 0:
            why = self.errors.get("certificate", "nothing has replaced it")
            raise WebhooksNotReady(f"the certificate has expired: {why}")

    async def keep_certificate(self) -> None:
        if source := self._source:
            await self._repeat("certificate", self._load, source.interval, lambda: None)

    async def lead(self, namespaces: Namespaces, lease: Request | None) -> None:
        async def step() -> None:
            if self._source:
                await self._source.renew()
                await self._load()
            bundle = self.bundle
            if self._registrar:
                await self._registrar.register(self._client, bundle, namespaces, lease)
            self.registered = True
            self._state.notify()
            await self._tell(bundle)
            if self._source:
                await self._source.trusted(bundle)

        await self._state.until(lambda: self.serving)
        await self._repeat("registration", step, self._settings.interval, lambda: self.bundle)

    async def _load(self) -> None:
        from ctrlpy.webhook.certificates import export

        assert self._source
        async with self._loading:
            new = await self._source.load(old := self.credentials)
            if self._listening and (old is None or new.cert_pem != old.cert_pem):
                self._server.use(new.cert_pem, new.key_pem)
                if (folder := self._settings.export_dir) and not self._client.dry_run:
                    await anyio.to_thread.run_sync(export, new, folder)
                expiry = new.certificate.not_after
                metrics.WEBHOOK_CERTIFICATE_EXPIRY.labels(self._settings.name).set(
                    expiry.timestamp()
                )
                log.info("serving webhooks", port=self._settings.port, until=expiry.isoformat())
            self.credentials = new
            self._state.notify()

    async def _tell(self, bundle: bytes | None) -> None:
        failures = []
        for listener in self._listeners:
            if listener not in self._told or self._told[listener] != bundle:
                try:
                    with anyio.fail_after(_LISTENER_SECONDS):
                        await listener()
                    self._told[listener] = bundle
                except Exception as error:
                    failures.append(error)
        if failures:
            raise ExceptionGroup("on_bundle_change", failures)

    async def _repeat(
        self,
        what: str,
        step: Callable[[], Awaitable[None]],
        interval: float,
        watched: Callable[[], object],
    ) -> None:
        """Run `step` every `interval`; sooner after a failure, or when `watched` changes."""
        backoff = Backoff(min(0.2, interval), min(15.0, interval))

        def changed() -> bool:
            return watched() != seen

        while True:
            seen = watched()
            try:
                await step()
            except Exception as error:
                if self.errors.get(what) != (message := describe(error)):
                    log.error(f"webhook {what} failing", error=message)
                self.errors[what] = message
                await anyio.sleep(backoff.next())
                continue
            self.errors.pop(what, None)
            backoff.reset()
            with anyio.move_on_after(interval):
                await self._state.until(changed)


def _source(settings: Settings, client: Client) -> Source:
    from ctrlpy.webhook.certificates import Folder, Throwaway
    from ctrlpy.webhook.rotation import SharedSecrets

    if settings.cert_dir:
        return Folder(settings, settings.cert_dir)
    if settings.namespace:
        return SharedSecrets(settings, client, settings.namespace)
    return Throwaway(settings)
