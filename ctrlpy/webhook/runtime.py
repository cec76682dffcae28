"""Webhooks at work: every replica serves and reloads its certificate, and the leader registers.

Neither loop waits for the cache, and serving does not wait for the Lease: both may need a webhook.
"""

from __future__ import annotations

import dataclasses
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio

from ctrlpy.api.core_v1 import Secret
from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.cache.signal import Signal
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.permissions import Permission
from ctrlpy.model import Request, Resource
from ctrlpy.rest import Backoff
from ctrlpy.telemetry import metrics
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.webhook import barrier, configuration
from ctrlpy.webhook.declaration import DeclaredWebhook, declare, path_of
from ctrlpy.webhook.gate import Gate
from ctrlpy.webhook.hooks import (
    ConversionWebhook,
    Webhook,
)
from ctrlpy.webhook.options import WebhookOptions, WebhookSettings, given, resolve
from ctrlpy.webhook.registration import (
    Registrar,
    crd_name,
    field_manager,
)
from ctrlpy.webhook.server import Server

if TYPE_CHECKING:
    from ctrlpy.webhook.certificates import ServingCertificate, Source

log = get_logger(__name__)

Listen = Callable[[str], Awaitable[socket.socket]]
Listener = Callable[[], Awaitable[object]]

_LISTENER_SECONDS = 120.0


class WebhooksNotReady(RuntimeError):
    """The webhooks cannot be served or registered."""


class WebhookRuntime:
    """All webhooks of one manager. It collects them and their options, serves them, and keeps
    their certificate and registration up to date.
    """

    def __init__(
        self,
        options: WebhookOptions | None,
        cluster: Cluster,
        listen: Listen,
        *,
        in_sandbox: bool,
    ) -> None:
        self._chosen = options or WebhookOptions()
        self._cluster = cluster
        self._config = cluster.connection.config
        self._listen = listen
        self._in_sandbox = in_sandbox
        self.defaults: dict[str, Any] = {}
        self._default_name = ""
        self.served: list[DeclaredWebhook] = []
        self.disabled: list[Webhook[Any]] = []
        self.listeners: list[Listener] = []
        self._socket: socket.socket | None = None
        self._port: int | None = None
        self.state = Signal()
        self.admissions = Gate()
        self.credentials: ServingCertificate | None = None
        self.registered = self._started = False
        self._errors: dict[str, str] = {}
        self._loading = anyio.Lock()
        self._told: dict[Listener, bytes | None] = {}

    def add(self, hook: Webhook[Any], *, enabled: bool, default_name: str) -> None:
        for other in (*self.enabled, *self.disabled):
            if other.name == hook.name or path_of(other) == path_of(hook):
                raise SetupError(
                    f"the webhooks {type(other).__name__} and {type(hook).__name__} have the same "
                    "name or path: give one another"
                )
        self._default_name = self._default_name or default_name.lower().replace("_", "-")
        if not enabled:
            self.disabled.append(hook)
            return
        declared = declare(hook, self._cluster)
        if isinstance(hook, ConversionWebhook) and crd_name(hook) in self.conversions:
            raise SetupError(f"{crd_name(hook)} has two conversion webhooks: make them one")
        self.served.append(declared)

    @property
    def enabled(self) -> list[Webhook[Any]]:
        return [declared.hook for declared in self.served]

    @property
    def empty(self) -> bool:
        return not (self.served or self.disabled)

    @property
    def conversions(self) -> dict[str, DeclaredWebhook]:
        """By the name of the CRD."""
        return {crd_name(d.hook): d for d in self.served if isinstance(d.hook, ConversionWebhook)}

    @property
    def converted_kinds(self) -> set[tuple[str, str]]:
        """Each as its group and kind."""
        kinds = (kind for each in self.conversions.values() for kind in each.kinds.values())
        return {(kind.definition.gvk.group, kind.definition.gvk.kind) for kind in kinds}

    @property
    def settings(self) -> WebhookSettings:
        defaults = {"name": self._default_name or "ctrlpy"} | self.defaults
        chosen = self._chosen
        nowhere = not (self._in_sandbox or self._config.in_cluster or given(chosen))
        if not self.served or (self._cluster.dry_run and nowhere):
            # Removing a registration takes no address, and nor does a dry run.
            chosen = dataclasses.replace(chosen, mode="url", url=chosen.url or "localhost")
        settings = resolve(chosen, defaults, self._config, in_sandbox=self._in_sandbox)
        return settings.bound_to(self._port) if self._port else settings

    def _registrar(self) -> Registrar | None:
        if not (settings := self.settings).register:
            return None
        return Registrar(settings, self.enabled, self.disabled, in_sandbox=self._in_sandbox)

    def conversion_of(self, crd: str) -> tuple[list[type[Resource]], dict[str, Any]] | None:
        """The versions that are converted, and the CRD's `spec.conversion` without a bundle."""
        if (declared := self.conversions.get(crd)) is None:
            return None
        conversion = configuration.conversion(declared.hook, self.settings, None)
        return list(declared.kinds.values()), conversion

    def permissions(self) -> Iterator[Permission]:
        settings, registrar = self.settings, self._registrar()
        yield from (permission for each in self.served for permission in each.permissions)
        yield from registrar.permissions() if registrar else ()
        if self.served and settings.namespace and not settings.cert_dir:
            names = [settings.ca_secret, settings.server_secret]
            yield Permission.of(Secret, ["create"], namespace=settings.namespace)
            yield Permission.of(
                Secret, ["get", "update"], namespace=settings.namespace, names=names
            )

    async def bind(self) -> None:
        """May come before the manager runs, so that a CRD can be installed with our address."""
        if self._cluster.dry_run and self.settings.port:
            # The real operator may need it. A free port is still taken, to have an address.
            return
        if self.served and not self._socket:
            host, port = self.settings.host, self.settings.port
            self._socket = await self._listen(
                f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            )
            self._port = self._socket.getsockname()[1]

    def unbind(self) -> None:
        if self._socket:
            self._socket.close()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Listen for reviews. They are answered once `keep_certificate` has loaded one."""
        async with AsyncExitStack() as stack:
            stack.callback(self.unbind)
            await self.bind()
            self._client = Client(self._cluster, field_manager(self.settings))
            self._source = _source(self.settings, self._client) if self.served else None
            self._server, self._started = Server(), True
            if self._socket:
                await stack.enter_async_context(
                    self._server.serving(self._socket, self.served, self.admissions)
                )
            yield

    async def send_callers_away(self) -> None:
        """In a Pod, have the API server move on to other replicas while reviews still work."""
        if self._socket and self._config.in_cluster:
            await self._server.send_callers_away()

    async def wait_working(self, standing_by: Callable[[], bool], patience: float) -> None:
        """Until served and, unless another replica leads, registered. `standing_by` may raise."""
        healthy_at = anyio.current_time()
        while not ((standing_by() or self.registered) and self.serving):
            if not self._errors:
                healthy_at = anyio.current_time()
            elif anyio.current_time() - healthy_at >= patience:
                faults = (f"the webhook {what} fails: {why}" for what, why in self._errors.items())
                raise WebhooksNotReady("; ".join(faults))
            await anyio.sleep(0.01)

    async def wait_in_force(self, admin: Client) -> None:
        if self._cluster.dry_run:
            return
        await barrier.admission_in_force(admin)
        if self.conversions:
            await barrier.conversion_in_force(admin)

    async def unregister(self, admin: Client) -> None:
        if (registrar := self._registrar()) and not self._cluster.dry_run:
            await registrar.unregister(admin)
            await self.wait_in_force(admin)

    @property
    def serving(self) -> bool:
        return self.credentials is not None or (self._started and not self.served)

    @property
    def bundle(self) -> bytes | None:
        return self.credentials.bundle if self.credentials else None

    async def check(self) -> None:
        """Registration is left out: an unready replica is not called, which mends nothing."""
        if not self.serving:
            raise WebhooksNotReady(self._errors.get("certificate", "there is no certificate yet"))
        if self.credentials and self.credentials.seconds_left <= 0:
            why = self._errors.get("certificate", "nothing has replaced it")
            raise WebhooksNotReady(f"the certificate has expired: {why}")

    async def keep_certificate(self) -> None:
        if source := self._source:
            await self._repeat("certificate", self._load, source.interval, lambda: None)

    async def lead(self, namespaces: Namespaces, lease: Request | None) -> None:
        """Until cancelled, renew the certificate and keep the webhooks registered."""
        registrar = self._registrar()

        async def step() -> None:
            if self._source:
                await self._source.renew()
                await self._load()
            bundle = self.bundle
            if registrar:
                await registrar.register(self._client, bundle, namespaces, lease)
            self.registered = True
            self.state.notify()
            await self._tell(bundle)
            if self._source:
                await self._source.trusted(bundle)

        await self.state.until(lambda: self.serving)
        await self._repeat("registration", step, self.settings.interval, lambda: self.bundle)

    async def _load(self) -> None:
        from ctrlpy.webhook.certificates import export

        assert self._source
        async with self._loading:
            new = await self._source.load(old := self.credentials)
            if self._socket and (old is None or new.cert_pem != old.cert_pem):
                self._server.use(new.cert_pem, new.key_pem)
                if (folder := self.settings.export_dir) and not self._client.dry_run:
                    await anyio.to_thread.run_sync(export, new, folder)
                expiry = new.certificate.not_after
                metrics.WEBHOOK_CERTIFICATE_EXPIRY.labels(self.settings.name).set(
                    expiry.timestamp()
                )
                log.info("serving webhooks", port=self.settings.port, until=expiry.isoformat())
            self.credentials = new
            self.state.notify()

    async def _tell(self, bundle: bytes | None) -> None:
        failures = []
        for listener in self.listeners:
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
                if self._errors.get(what) != (message := describe_failure(error)):
                    log.error(f"webhook {what} failing", error=message)
                self._errors[what] = message
                await anyio.sleep(backoff.next())
                continue
            self._errors.pop(what, None)
            backoff.reset()
            with anyio.move_on_after(interval):
                await self.state.until(changed)


def _source(settings: WebhookSettings, client: Client) -> Source:
    from ctrlpy.webhook.certificates import Folder, Throwaway
    from ctrlpy.webhook.rotation import SharedSecrets

    if settings.cert_dir:
        return Folder(settings, settings.cert_dir)
    if settings.namespace:
        return SharedSecrets(settings, client, settings.namespace)
    return Throwaway(settings)
