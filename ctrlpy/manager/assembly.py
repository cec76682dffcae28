"""What a manager is put together from. Nothing here talks to a server.

`ctrlpy.webhook` is imported only once a webhook shows up, so other operators do not pay for it.
"""

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from ctrlpy.client.cluster import Cluster
from ctrlpy.controller import Reconciler
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.permissions import Permission
from ctrlpy.events import EventSink
from ctrlpy.manager import endpoints
from ctrlpy.manager.plugin import Plugin
from ctrlpy.manager.switches import Switches
from ctrlpy.model import Resource

if TYPE_CHECKING:
    from ctrlpy.manager.manager import Manager
    from ctrlpy.webhook import WebhookOptions, Webhooks
    from ctrlpy.webhook.hooks import Webhook

Part: TypeAlias = "Reconciler[Any] | Plugin[Any] | Webhook[Any]"
Runnable: TypeAlias = Callable[[], Coroutine[Any, Any, object]]


def check_part(part: object) -> None:
    if not isinstance(part, Reconciler | Plugin):
        from ctrlpy.webhook.hooks import Webhook

        if not isinstance(part, Webhook):
            hint = f"write {part.__name__}()" if isinstance(part, type) else f"got {part!r}"
            raise SetupError(
                f"expected an instance of a Reconciler or Plugin, or a webhook: {hint}"
            )
    if not hasattr(part, "name"):
        raise SetupError(f"{type(part).__name__} needs a `name`")


class Assembly:
    """The half of `Manager` that is used before it runs."""

    def __init__(
        self,
        cluster: Cluster,
        *,
        concurrency: int,
        switches: Switches,
        webhooks: "WebhookOptions | None",
        in_sandbox: bool,
    ) -> None:
        self.in_sandbox = in_sandbox
        """True if no real cluster is behind this manager."""
        self._cluster = cluster
        self._events = EventSink(cluster.connection, discard=cluster.dry_run is not None)
        self._concurrency = concurrency
        self._switches = switches
        self._webhook_options = webhooks
        self._webhooks: Webhooks | None = None
        self._parts: list[Part] = []
        self._from_plugins: list[Part] = []
        self._setting_up: list[Plugin[Any]] = []
        self._needed: list[Permission] = []
        self._controllers: list[Controller] = []
        self._runnables: dict[bool, list[Runnable]] = {True: [], False: []}
        self._ran = False

    @property
    def namespaces(self) -> Sequence[str]:
        """Those that this manager is limited to by name. Empty means no such limit."""
        return self._cluster.cache.namespaces.fixed

    @property
    def webhooks(self) -> "Webhooks":
        """The options, CA bundle and registration that this manager's webhooks share."""
        if self._webhooks is None:
            from ctrlpy.webhook import Webhooks

            self._webhooks = Webhooks(
                self._webhook_options,
                self._cluster,
                lambda address: endpoints.listen("webhooks", address),
                in_sandbox=self.in_sandbox,
            )
        return self._webhooks

    def add(self, part: Part, *, switch: str | None = None) -> None:
        """Add a reconciler, a webhook or a plugin, and call its `setup` unless it is disabled.

        `switch` is the name by which a reconciler or webhook is disabled, and a reconciler's
        concurrency is set. Several may share one. Default: the part's `name`.
        """
        self._require_not_run()
        check_part(part)
        self._parts.append(part)
        if isinstance(part, Plugin):
            self._add_plugin(part, switch)
        elif isinstance(part, Reconciler):
            self._add_reconciler(part, switch or part.name)
        else:
            from ctrlpy.webhook import ConversionWebhook

            # Without its conversion webhook a kind cannot be read, so that has no switch.
            fixed = isinstance(part, ConversionWebhook)
            enabled = fixed or self._switches.allow_webhook(switch or part.name)
            namesake = (self._setting_up or self._parts)[0]
            self.webhooks._add(part, enabled=enabled, default_name=namesake.name)

    def add_runnable(
        self, run: Runnable, *, leader_only: bool = True, name: str | None = None
    ) -> None:
        """Run an async function beside the controllers. If it raises, the manager fails.

        With a `name`, it can be disabled as a controller can.
        """
        self._require_not_run()
        if name is None or self._switches.allow_runnable(name):
            self._runnables[leader_only].append(run)

    def needs(
        self,
        kind: type[Resource],
        *verbs: str,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """Declare the RBAC verbs that a runnable needs, in the way of `Builder.needs`."""
        self._needed.append(
            Permission.of(kind, verbs, subresource=subresource, namespace=namespace, names=names)
        )

    @property
    def _permissions(self) -> list[Permission]:
        """Those of the webhooks depend on options that any later plugin may still set."""
        webhooks = self._added_webhooks
        return [*self._needed, *(webhooks._permissions() if webhooks else ())]

    @property
    def _added_webhooks(self) -> "Webhooks | None":
        return self._webhooks if self._webhooks and not self._webhooks._empty else None

    def _check(self) -> None:
        """Raise `SetupError` if the options do not fit the parts."""
        self._switches.check()
        if webhooks := self._added_webhooks:
            _ = webhooks.options

    def _add_plugin(self, plugin: Plugin[Any], switch: str | None) -> None:
        if switch is not None:
            raise SetupError(f"the plugin {plugin.name} takes no switch: give one to its parts")
        count = len(self._parts)
        self._setting_up.append(plugin)
        try:
            plugin.setup(cast("Manager", self))
        finally:
            self._setting_up.pop()
        self._from_plugins += self._parts[count:]

    def _add_reconciler(self, reconciler: Reconciler[Any], switch: str) -> None:
        if not self._switches.allow_reconciler(switch):
            return
        if any(controller.name == reconciler.name for controller in self._controllers):
            raise SetupError(
                f"two reconcilers are named {reconciler.name!r}, and would erase each other's "
                "applied fields: give one another `name`"
            )
        if switch in self._switches.concurrency:
            reconciler.concurrency = self._switches.concurrency[switch]
        self._controllers.append(
            Controller(reconciler, self._cluster, self._events, concurrency=self._concurrency)
        )

    def _require_not_run(self) -> None:
        if self._ran:
            raise RuntimeError(
                "this manager has been started: add everything first, and run it once"
            )
