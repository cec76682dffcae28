"""Turning controllers and webhooks off, and setting a controller's concurrency, by name."""

from collections.abc import Collection, Mapping

from ctrlpy.controller.declaration import SetupError


class Switches:
    """Learns the names as parts are added, so it can judge those it was given only at the end."""

    def __init__(
        self,
        disable_controllers: Collection[str],
        disable_webhooks: Collection[str],
        max_concurrent_reconciles: Mapping[str, int],
    ) -> None:
        for names in (disable_controllers, disable_webhooks):
            if isinstance(names, str):
                raise SetupError(f"what to disable is a list: write [{names!r}]")
        for name, limit in max_concurrent_reconciles.items():
            if limit < 1:
                raise SetupError(f"the concurrency of {name} must be at least 1")
        self.concurrency = max_concurrent_reconciles
        self._disabled_controllers = disable_controllers
        self._disabled_webhooks = disable_webhooks
        self.reconcilers: list[str] = []
        self.runnables: list[str] = []
        self.webhooks: list[str] = []

    def allow_reconciler(self, name: str) -> bool:
        self.reconcilers.append(name)
        return name not in self._disabled_controllers

    def allow_runnable(self, name: str) -> bool:
        self.runnables.append(name)
        return name not in self._disabled_controllers

    def allow_webhook(self, name: str) -> bool:
        self.webhooks.append(name)
        return name not in self._disabled_webhooks

    def check(self) -> None:
        controllers = self.reconcilers + self.runnables
        _require_known(self._disabled_controllers, controllers, "controller {} to disable")
        _require_known(self._disabled_webhooks, self.webhooks, "admission webhook {} to disable")
        _require_known(
            self.concurrency, self.reconcilers, "controller {} to set the concurrency of"
        )


def _require_known(wanted: Collection[str], known: Collection[str], what: str) -> None:
    if unknown := [name for name in wanted if name not in known]:
        choices = f"choose from {', '.join(sorted({*known}))}" if known else "there are none"
        raise SetupError(f"there is no {what.format(repr(unknown[0]))}; {choices}")
