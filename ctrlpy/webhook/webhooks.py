"""All webhooks of one manager."""

import dataclasses
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, overload

import anyio

from ctrlpy.api.admissionregistration_v1 import (
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
)
from ctrlpy.api.core_v1 import Secret
from ctrlpy.cache.signal import Signal
from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.permissions import Permission
from ctrlpy.model import Resource
from ctrlpy.webhook import barrier, configuration
from ctrlpy.webhook.declaration import Declaration, declare, path_of
from ctrlpy.webhook.hooks import (
    AdmissionWebhook,
    ConversionWebhook,
    MutatingWebhook,
    ValidatingWebhook,
    Webhook,
)
from ctrlpy.webhook.options import Settings, WebhookOptions, given, resolve
from ctrlpy.webhook.registration import (
    Configuration,
    Registrar,
    configuration_kind,
    crd_name,
    field_manager,
)
from ctrlpy.webhook.runtime import Listener, Runtime, WebhooksNotReady

Listen = Callable[[str], Awaitable[socket.socket]]


class Webhooks:
    """A manager's `webhooks`. Add the webhooks themselves with `Manager.add`."""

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
        self._defaults: dict[str, Any] = {}
        self._default_name = ""
        self._served: list[Declaration] = []
        self._disabled: list[Webhook[Any]] = []
        self._listeners: list[Listener] = []
        self._socket: socket.socket | None = None
        self._port: int | None = None
        self._runtime: Runtime | None = None
        self._state = Signal()

    @property
    def options(self) -> WebhookOptions:
        """The options in force, with the defaults filled in. A free port shows once running."""
        return WebhookOptions(**vars(self._settings))

    def set_defaults(self, options: WebhookOptions) -> None:
        """For a plugin's `setup`. Flags and the manager's own options win over these."""
        for name, value in given(options).items():
            if self._defaults.setdefault(name, value) != value:
                raise SetupError(
                    f"two plugins want a different {name} for webhooks, which they would share: "
                    "run them in two managers"
                )

    def on_bundle_change(self, listener: Callable[[], Awaitable[object]]) -> None:
        """Have the leader await `listener()` when it starts, and whenever the CA bundle changes.

        It is retried if it raises. A renewed certificate is held back until it has succeeded.
        """
        self._listeners.append(listener)

    async def wait_registered(self) -> None:
        """Return once this replica, as the leader, has written the configurations."""
        await self._state.until(lambda: self._empty or (self._runtime and self._runtime.registered))

    @overload
    async def configuration(
        self, *hooks: MutatingWebhook[Any], name: str
    ) -> MutatingWebhookConfiguration | None: ...

    @overload
    async def configuration(
        self, *hooks: ValidatingWebhook[Any], name: str
    ) -> ValidatingWebhookConfiguration | None: ...

    async def configuration(self, *hooks: AdmissionWebhook[Any], name: str) -> Configuration | None:
        """What makes another cluster call these webhooks, with the present CA bundle.

        Disabled ones are left out. None if that leaves none.
        """
        if strangers := [h.name for h in hooks if h not in (*self._enabled, *self._disabled)]:
            raise ValueError(f"the webhook {strangers[0]} was not added to this manager")
        if len(kinds := set(map(configuration_kind, hooks))) > 1:
            raise ValueError("mutating and validating webhooks need a configuration each")
        if not (enabled := [hook for hook in hooks if hook in self._enabled]):
            return None
        await self._state.until(lambda: self._runtime and self._runtime.serving)
        assert self._runtime
        settings, bundle = self._settings, self._runtime.bundle
        entries = [configuration.entry(hook, settings, bundle, remote=True) for hook in enabled]
        metadata = {"name": name, "labels": dict(settings.labels)}
        return kinds.pop().from_dict({"metadata": metadata, "webhooks": entries})

    # The rest is for the manager, the command line and the test operator.

    def _add(self, hook: Webhook[Any], *, enabled: bool, default_name: str) -> None:
        for other in (*self._enabled, *self._disabled):
            if other.name == hook.name or path_of(other) == path_of(hook):
                raise SetupError(
                    f"the webhooks {type(other).__name__} and {type(hook).__name__} have the same "
                    "name or path: give one another"
                )
        self._default_name = self._default_name or default_name.lower().replace("_", "-")
        if not enabled:
            self._disabled.append(hook)
            return
        declared = declare(hook, self._cluster)
        if isinstance(hook, ConversionWebhook) and crd_name(hook) in self._conversions:
            raise SetupError(f"{crd_name(hook)} has two conversion webhooks: make them one")
        self._served.append(declared)

    @property
    def _enabled(self) -> list[Webhook[Any]]:
        return [declared.hook for declared in self._served]

    @property
    def _empty(self) -> bool:
        return not (self._served or self._disabled)

    @property
    def _conversions(self) -> dict[str, Declaration]:
        """By the name of the CRD."""
        return {crd_name(d.hook): d for d in self._served if isinstance(d.hook, ConversionWebhook)}

    @property
    def _settings(self) -> Settings:
        defaults = {"name": self._default_name or "ctrlpy"} | self._defaults
        chosen = self._chosen
        nowhere = not (self._in_sandbox or self._config.in_cluster or given(chosen))
        if not self._served or (self._cluster.dry_run and nowhere):
            # Removing a registration takes no address, and nor does a dry run.
            chosen = dataclasses.replace(chosen, mode="url", url=chosen.url or "localhost")
        settings = resolve(chosen, defaults, self._config, in_sandbox=self._in_sandbox)
        return settings.bound_to(self._port) if self._port else settings

    @property
    def _registrar(self) -> Registrar | None:
        if not (settings := self._settings).register:
            return None
        return Registrar(settings, self._enabled, self._disabled, in_sandbox=self._in_sandbox)

    def _conversion_of(self, crd: str) -> tuple[list[type[Resource]], dict[str, Any]] | None:
        """The versions that are converted, and the CRD's `spec.conversion` without a bundle."""
        if (declared := self._conversions.get(crd)) is None:
            return None
        conversion = configuration.conversion(declared.hook, self._settings, None)
        return list(declared.kinds.values()), conversion

    def _permissions(self) -> Iterator[Permission]:
        settings, registrar = self._settings, self._registrar
        yield from (permission for each in self._served for permission in each.permissions)
        yield from registrar.permissions() if registrar else ()
        if self._served and settings.namespace and not settings.cert_dir:
            names = [settings.ca_secret, settings.server_secret]
            yield Permission.of(Secret, ["create"], namespace=settings.namespace)
            yield Permission.of(
                Secret, ["get", "update"], namespace=settings.namespace, names=names
            )

    async def _bind(self) -> None:
        """May come before the manager runs, so that a CRD can be installed with our address."""
        if self._cluster.dry_run and self._settings.port:
            # The real operator may need it. A free port is still taken, to have an address.
            return
        if self._served and not self._socket:
            host, port = self._settings.host, self._settings.port
            self._socket = await self._listen(
                f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            )
            self._port = self._socket.getsockname()[1]

    def _unbind(self) -> None:
        if self._socket:
            self._socket.close()

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[Runtime]:
        async with AsyncExitStack() as stack:
            stack.callback(self._unbind)
            await self._bind()
            settings = self._settings
            client = Client(self._cluster, field_manager(settings))
            runtime = self._runtime = Runtime(
                settings, client, self._served, self._registrar, self._listeners, self._state
            )
            if self._socket:
                await stack.enter_async_context(runtime.serve(self._socket))
            yield runtime

    async def _wait_working(self, standing_by: Callable[[], bool], patience: float) -> None:
        """Until served and, unless another replica leads, registered. `standing_by` may raise."""
        runtime = self._runtime
        assert runtime
        healthy_at = anyio.current_time()
        while not ((standing_by() or runtime.registered) and runtime.serving):
            if not runtime.errors:
                healthy_at = anyio.current_time()
            elif anyio.current_time() - healthy_at >= patience:
                faults = (
                    f"the webhook {what} fails: {why}" for what, why in runtime.errors.items()
                )
                raise WebhooksNotReady("; ".join(faults))
            await anyio.sleep(0.01)

    async def _wait_in_force(self, admin: Client) -> None:
        if self._cluster.dry_run:
            return
        await barrier.admission_in_force(admin)
        if self._conversions:
            await barrier.conversion_in_force(admin)

    async def _unregister(self, admin: Client) -> None:
        if (registrar := self._registrar) and not self._cluster.dry_run:
            await registrar.unregister(admin)
            await self._wait_in_force(admin)
