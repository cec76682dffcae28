"""What a plugin can ask of, and tell to, the webhooks of its manager."""

from collections.abc import Awaitable, Callable
from typing import Any, overload

from ctrlpy.api.admissionregistration_v1 import (
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
)
from ctrlpy.controller.declaration import SetupError
from ctrlpy.webhook import configuration
from ctrlpy.webhook.hooks import (
    AdmissionWebhook,
    MutatingWebhook,
    ValidatingWebhook,
)
from ctrlpy.webhook.options import WebhookOptions, given
from ctrlpy.webhook.registration import (
    Configuration,
    configuration_kind,
)
from ctrlpy.webhook.runtime import WebhookRuntime


class Webhooks:
    """A manager's `webhooks`. Add the webhooks themselves with `Manager.add`."""

    def __init__(self, runtime: WebhookRuntime) -> None:
        self._runtime = runtime

    @property
    def options(self) -> WebhookOptions:
        """The options in force, with the defaults filled in. A free port shows once running."""
        return WebhookOptions(**vars(self._runtime.settings))

    def set_defaults(self, options: WebhookOptions) -> None:
        """For a plugin's `setup`. Flags and the manager's own options win over these."""
        for name, value in given(options).items():
            if self._runtime.defaults.setdefault(name, value) != value:
                raise SetupError(
                    f"two plugins want a different {name} for webhooks, which they would share: "
                    "run them in two managers"
                )

    def on_bundle_change(self, listener: Callable[[], Awaitable[object]]) -> None:
        """Have the leader await `listener()` when it starts, and whenever the CA bundle changes.

        It is retried if it raises. A renewed certificate is held back until it has succeeded.
        """
        self._runtime.listeners.append(listener)

    async def wait_registered(self) -> None:
        """Return once this replica, as the leader, has written the configurations."""
        await self._runtime.state.until(lambda: self._runtime.empty or self._runtime.registered)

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
        runtime = self._runtime
        if strangers := [h.name for h in hooks if h not in (*runtime.enabled, *runtime.disabled)]:
            raise ValueError(f"the webhook {strangers[0]} was not added to this manager")
        if len(kinds := set(map(configuration_kind, hooks))) > 1:
            raise ValueError("mutating and validating webhooks need a configuration each")
        if not (enabled := [hook for hook in hooks if hook in runtime.enabled]):
            return None
        await runtime.state.until(lambda: runtime.serving)
        settings, bundle = runtime.settings, runtime.bundle
        entries = [configuration.entry(hook, settings, bundle, remote=True) for hook in enabled]
        metadata = {"name": name, "labels": dict(settings.labels)}
        return kinds.pop().from_dict({"metadata": metadata, "webhooks": entries})
