"""What users put an operator together with. `Manager` and `Plugin` name each other.

Nothing here talks to a server: `Manager.run` hands over to `runtime.py`. `ctrlpy.webhook` and
`ctrlpy.fleet` are imported only once they are needed, so that other operators do not pay for them.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, cast, overload

from ctrlpy.client import Client
from ctrlpy.client.cluster import Cluster
from ctrlpy.client.dry_run.cluster import DryRunCluster
from ctrlpy.client.plan import Plan, PlannedWrite, planning
from ctrlpy.client.traced import connection_to
from ctrlpy.controller import Reconciler, SyncReconciler
from ctrlpy.controller.binding import Binding
from ctrlpy.controller.builder import Kinds
from ctrlpy.controller.controller import Controller
from ctrlpy.controller.declaration import SetupError
from ctrlpy.controller.naming import keep_inherited
from ctrlpy.controller.permissions import Permission, Verb, VerbList
from ctrlpy.controller.reconciler import AnyReconciler
from ctrlpy.manager import endpoints
from ctrlpy.manager.health import Health
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.lifespans import Lifespan, binding, lifespan_of
from ctrlpy.manager.options import Options, OptionsT, class_of, hand_over
from ctrlpy.manager.replica import Runnable
from ctrlpy.manager.report import ObjectState, report
from ctrlpy.manager.runnables import retrying
from ctrlpy.manager.runtime import Runtime
from ctrlpy.manager.sharding.shards import MOST_SHARDS
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.manager.switches import Switches
from ctrlpy.model import Labels, Request, Resource, Selector
from ctrlpy.model.duration import seconds
from ctrlpy.model.encoding import encode_value
from ctrlpy.model.generics import type_argument
from ctrlpy.rest import Config
from ctrlpy.rest.timers import Timers
from ctrlpy.usercode.supervision import supervised

if TYPE_CHECKING:
    from ctrlpy.api.core_v1 import Toleration
    from ctrlpy.fleet import MemberProvider
    from ctrlpy.webhook import WebhookOptions, Webhooks
    from ctrlpy.webhook.hooks import Webhook
    from ctrlpy.webhook.runtime import WebhookRuntime

LifespanArgument: TypeAlias = (
    Callable[..., AbstractAsyncContextManager[object]] | AbstractAsyncContextManager[object]
)
Part: TypeAlias = "AnyReconciler | Plugin[Any] | Webhook[Any]"


class Plugin(Generic[OptionsT]):
    """Subclass it as `Plugin`, or as `Plugin[YourOptions]`, and implement `setup`."""

    name: ClassVar[str]
    """What `--controllers` calls it, and the prefix of its flags."""
    defines: ClassVar[Sequence[Kinds[Resource]]] = ()
    """The kinds whose CRDs are generated from this plugin's models."""
    uses: ClassVar[Sequence[Kinds[Resource]]] = ()
    """Other projects' kinds. In a sandbox they get CRDs without a schema."""
    opt_in: ClassVar[bool] = False
    """If true, it runs outside a sandbox only when `--controllers` names it."""
    aliases: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Further names for common or own flags: `{"--server": ["--master", "$MASTER"]}`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        keep_inherited(cls, ["lifespan"])

    def __init__(self, options: OptionsT | None = None) -> None:
        self._options = options

    @property
    def options(self) -> OptionsT:
        """Those that were given, with any flags laid over them."""
        if self._options is None:
            self._options = options_type(self)()
        return self._options

    def setup(self, manager: "Manager") -> None:
        """Add reconcilers, webhooks, runnables and health checks to the manager.

        The command line may first call it with a manager that never runs, to learn the names.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement setup(self, manager)")

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        """Like `Reconciler.lifespan`. It is entered before those of the plugin's reconcilers."""
        return nullcontext()

    def stand_ins(self) -> Sequence[Reconciler[Any]]:
        """Reconcilers that, in a sandbox only, play controllers which a real cluster would have.

        The start-up banner shows the first line of each one's docstring.
        """
        return ()


class Manager:
    """Await `run` to start it, alone or as one task of a larger program. It runs once.

    Args:
        config: The cluster. Default: `Config.load()`.
        namespaces: Watch only these. Default: all.
        namespace_selector: Instead, watch those that carry these labels, as they come and go.
        concurrency: Passes at once, for each reconciler that does not say.
        max_concurrent_reconciles: Passes at once, by name. This wins over a reconciler's own.
        disable_controllers: The names of reconcilers and runnables to leave out.
        disable_webhooks: The names of admission webhooks to leave out.
        webhooks: How webhooks are served and registered.
        leader_elect: Default: on in a cluster, else off.
        leader_election_id: The Lease's name. Default: `<first part's name>-leader-election`.
        leader_election_namespace: Default: the Pod's, or that of the kubeconfig's context.
        shards: Share the keys among all replicas, in this many parts. It implies election.
        metrics_bind_address: "0" for none. Default: ":8080" in a cluster, else none.
        metrics_secure: Serve them over TLS, to callers who may `get` the URL /metrics.
        metrics_cert_dir: Has their tls.crt and tls.key. Default: a self-signed certificate.
        health_probe_bind_address: "0" for none. Default: ":8081" in a cluster, else none.
        debug_bind_address: Where `ctrlpy explain` and `ctrlpy status` can ask. Default: nowhere.
        dry_run: Run one pass for each object and store nothing: see `plan`. There is then no
            election, no Event and no leader-only runnable.
        shutdown_timeout: Seconds that running passes get to end after `stop`.
        in_sandbox: Tells plugins that no real cluster is behind `config`.
        timers: Those of connections, requests and watches.
        lease_timers: Those of leader election.
        lifespan: Like `Reconciler.lifespan`, and entered before all others. A function that
            returns the context manager, and may take this manager as its argument.
        options: The operator's own settings, or their class for its defaults. Each reconciler and
            webhook gets them as `self.options`, unless it has an `options` of another class.
        members: Where the members of a fleet come from. Each reconciler then runs in every member
            in place of the home cluster, unless it is a hub: see `ctrlpy.fleet.Members`.
    """

    def __init__(
        self,
        *parts: Part,
        config: Config | None = None,
        namespaces: Sequence[str] = (),
        namespace_selector: Labels | None = None,
        concurrency: int = 8,
        max_concurrent_reconciles: Mapping[str, int] | None = None,
        disable_controllers: Collection[str] = (),
        disable_webhooks: Collection[str] = (),
        webhooks: "WebhookOptions | None" = None,
        leader_elect: bool | None = None,
        leader_election_id: str | None = None,
        leader_election_namespace: str | None = None,
        shards: int | None = None,
        metrics_bind_address: str | None = None,
        metrics_secure: bool = False,
        metrics_cert_dir: str | Path | None = None,
        health_probe_bind_address: str | None = None,
        debug_bind_address: str | None = None,
        dry_run: bool = False,
        shutdown_timeout: float = 20.0,
        in_sandbox: bool = False,
        timers: Timers | None = None,
        lease_timers: LeaseTimers | None = None,
        lifespan: LifespanArgument | None = None,
        options: Options | type[Options] | None = None,
        members: "MemberProvider | None" = None,
    ) -> None:
        for fault in _faults(namespaces, namespace_selector, concurrency, shards, leader_elect):
            raise SetupError(fault)
        if metrics_cert_dir and not metrics_secure:
            raise SetupError("metrics_cert_dir has no effect without metrics_secure=True")
        self.config = config = config or Config.load()
        """The cluster, and the credentials for it."""
        self.in_sandbox = in_sandbox
        """True if no real cluster is behind this manager."""
        self.health = Health()
        """Takes further liveness and readiness checks."""
        self._plan = Plan(config.server) if dry_run else None
        scope = connection_to(config, timers), namespaces, namespace_selector
        self._cluster = DryRunCluster(self._plan, *scope) if self._plan else Cluster(*scope)
        self._runtime = Runtime(self._cluster, self.health)
        if members is not None:
            from ctrlpy.fleet.fleet import Fleet

            fleet = self._runtime.fleet = Fleet(members, self._cluster, self._runtime.events)
            self._runtime.leaders_runnables.append(fleet.reporter.record_events)
        self.addresses = self._runtime.addresses
        """The `host:port` bound for "metrics", "health" and "debug", once running."""
        self.client = Client(self._cluster, "ctrlpy")
        """Usable while the manager runs. Each reconciler has one of its own."""

        deployed = config.in_cluster and not dry_run
        by_default = deployed or bool(shards)
        self._leader_elect = not dry_run and (by_default if leader_elect is None else leader_elect)
        self._lease = Request(
            leader_election_id or "", leader_election_namespace or config.namespace
        )
        self._concurrency = concurrency
        if options is not None and not isinstance(options, Options):
            options = class_of(options)()
        self._operator_options = options
        self._webhook_options = webhooks
        self._webhooks: WebhookRuntime | None = None
        self._setting_up: list[Plugin[Any]] = []
        self._spec = OperatorSpec(
            config=config,
            namespaces=self._cluster.cache.namespaces,
            fleet=self._runtime.fleet,
            switches=Switches(
                disable_controllers, disable_webhooks, max_concurrent_reconciles or {}
            ),
            lease_timers=lease_timers or LeaseTimers(),
            shards=None if dry_run else shards,
            bind_addresses={
                "health": _address(health_probe_bind_address, ":8081" if deployed else None),
                "metrics": _address(metrics_bind_address, ":8080" if deployed else None),
                "debug": _address(debug_bind_address, None),
            },
            metrics_secure=metrics_secure,
            metrics_cert_dir=Path(metrics_cert_dir) if metrics_cert_dir else None,
            shutdown_timeout=shutdown_timeout,
        )
        self._ran = False
        if lifespan is not None:
            self._runtime.lifespans.append(Lifespan("the operator", binding(lifespan, self)))
        for part in parts:
            self.add(part)

    @property
    def namespaces(self) -> Sequence[str]:
        """Those that this manager is limited to by name. Empty means no such limit."""
        return self._cluster.cache.namespaces.fixed

    @property
    def namespace_selector(self) -> Selector:
        """The labels of the namespaces that this manager is limited to. Empty matches all."""
        return self._cluster.cache.namespaces.selector

    @property
    def webhooks(self) -> "Webhooks":
        """The options, CA bundle and registration that this manager's webhooks share."""
        from ctrlpy.webhook import Webhooks

        return Webhooks(self._webhook_runtime())

    def add(self, part: Part, *, switch: str | None = None) -> None:
        """Add a reconciler, a webhook or a plugin, and call its `setup` unless it is disabled.

        `switch` is the name by which a reconciler or webhook is disabled, and a reconciler's
        concurrency is set. Several may share one. Default: the part's `name`.
        """
        self._require_not_run()
        check_part(part)
        self._spec.parts.append(part)
        if self._operator_options is not None and not isinstance(part, Plugin):
            hand_over(self._operator_options, part)
        if isinstance(part, Plugin):
            self._add_plugin(part, switch)
        elif isinstance(part, Reconciler | SyncReconciler):
            self._add_reconciler(part, switch or part.name)
        else:
            from ctrlpy.webhook import ConversionWebhook

            # Without its conversion webhook a kind cannot be read, so that has no switch.
            fixed = isinstance(part, ConversionWebhook)
            enabled = fixed or self._spec.switches.allow_webhook(switch or part.name)
            namesake = (self._setting_up or self._spec.parts)[0]
            self._webhook_runtime().add(part, enabled=enabled, default_name=namesake.name)

    def add_runnable(
        self,
        run: Runnable,
        *,
        leader_only: bool = True,
        name: str | None = None,
        max_backoff: float | timedelta | None = None,
    ) -> None:
        """Run an async function beside the controllers. If it raises, the manager fails.

        With `max_backoff`, the failure is logged instead, and the function is called again after a
        wait that doubles up to that time. With a `name`, it can be disabled as a controller can.
        """
        self._require_not_run()
        if max_backoff is not None and not seconds(max_backoff) > 0:
            raise ValueError(f"a runnable's max_backoff must be above zero, not {max_backoff}")
        if name is None or self._spec.switches.allow_runnable(name):
            runtime, label = self._runtime, name or "runnable"
            call: Runnable = functools.partial(supervised, run, name=label)
            if max_backoff is not None:
                label = name or getattr(run, "__name__", label)
                call = functools.partial(
                    retrying, run, name=label, max_backoff=seconds(max_backoff)
                )
            (runtime.leaders_runnables if leader_only else runtime.runnables).append(call)

    @overload
    def needs(
        self,
        kind: type[Resource],
        *verbs: Verb,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None: ...
    @overload
    def needs(
        self,
        kind: type[Resource],
        *verbs: *VerbList,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None: ...
    def needs(
        self,
        kind: type[Resource],
        *verbs: str,
        subresource: str | None = None,
        namespace: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """Declare the RBAC verbs that a runnable needs, in the way of `Builder.needs`."""
        self._spec.needs.append(
            Permission.of(kind, verbs, subresource=subresource, namespace=namespace, names=names)
        )

    def pod_needs(
        self, *, host_network: bool = False, tolerations: Sequence["Toleration"] = ()
    ) -> None:
        """Declare what the operator's own Pod needs, for `ctrlpy generate`. Calls add up."""
        pod = self._spec.pod
        pod.host_network |= host_network
        for toleration in map(encode_value, tolerations):
            if toleration not in pod.tolerations:
                pod.tolerations.append(toleration)

    async def run(self) -> None:
        """Returns after `stop`. Raises `LeadershipLost` if the Lease is lost."""
        self._require_not_run()
        self._ran = True
        try:
            with planning(self._plan):
                await self._runtime.run(describe(self))
        except BaseExceptionGroup as group:
            raise _only_member(group) from None
        finally:
            if self._webhooks:
                self._webhooks.unbind()
            self.stop()

    def stop(self) -> None:
        """Take no more keys, let the running passes end, and make `run` return."""
        self._runtime.stop()

    async def wait_started(self) -> None:
        """Return once `client` is usable and the endpoints are served."""
        await self._runtime.wait_started()

    async def wait_settled(self, *, quiet: float = 2.0, patience: float = 30.0) -> None:
        """Return once nothing is queued or running, and nothing was written for `quiet` seconds.

        Timers that are still to come do not count, nor do Leases. Raises `RuntimeError` if the
        manager stops, or if a watch keeps failing for `patience` seconds.
        """
        await self._runtime.wait_settled(quiet=quiet, patience=patience)

    def report(self) -> list[ObjectState]:
        """The state of every reconciled object, from the cache, and of each member in trouble."""
        return report(self._runtime.all_controllers(), self._runtime.fleet)

    def plan(self) -> list[PlannedWrite]:
        """What a dry run would have written so far."""
        if self._plan is None:
            raise RuntimeError("only a manager with dry_run=True has a plan")
        return list(self._plan.writes)

    def _add_plugin(self, plugin: Plugin[Any], switch: str | None) -> None:
        if switch is not None:
            raise SetupError(f"the plugin {plugin.name} takes no switch: give one to its parts")
        self._add_lifespan(plugin)
        count = len(self._spec.parts)
        self._setting_up.append(plugin)
        try:
            plugin.setup(self)
        finally:
            self._setting_up.pop()
        self._spec.from_plugins.extend(self._spec.parts[count:])

    def _add_reconciler(
        self, reconciler: AnyReconciler, switch: str, *, at_home: bool = False
    ) -> None:
        if not self._spec.switches.allow_reconciler(switch):
            return
        if any(controller.name == reconciler.name for controller in self._runtime.work):
            raise SetupError(
                f"two reconcilers are named {reconciler.name!r}, and would erase each other's "
                "applied fields: give one another `name`"
            )
        if switch in self._spec.switches.concurrency:
            reconciler.concurrency = self._spec.switches.concurrency[switch]
        runtime = self._runtime
        added: Binding | Controller
        if runtime.fleet and not at_home:
            added = runtime.fleet.add(reconciler, self._concurrency)
            runtime.fleet_work.append(runtime.fleet.runners[reconciler.name])
        else:
            added = Controller(reconciler, self._cluster, runtime.events, self._concurrency)
            runtime.controllers.append(added)
            if added.declaration.in_members:
                raise SetupError(
                    f"{reconciler.name} acts on members, but nothing says where they come from: "
                    "pass --member-secrets SELECTOR, or `members=` in code"
                )
        self._runtime.loop_accesses.append(added.loop_access)
        self._spec.declarations.append(added.declaration)
        self._add_lifespan(reconciler)

    def _add_lifespan(self, part: object) -> None:
        if lifespan := lifespan_of(part, self):
            self._runtime.lifespans.append(lifespan)

    def _webhook_runtime(self) -> "WebhookRuntime":
        if self._webhooks is None:
            from ctrlpy.webhook.runtime import WebhookRuntime

            listen = functools.partial(endpoints.listen, "webhooks")
            self._webhooks = WebhookRuntime(
                self._webhook_options, self._cluster, listen, in_sandbox=self.in_sandbox
            )
        return self._webhooks

    def _require_not_run(self) -> None:
        if self._ran:
            raise RuntimeError(
                "this manager has been started: add everything first, and run it once"
            )


# The rest of the library reaches into a manager or a plugin only through these functions.


def describe(manager: Manager) -> OperatorSpec:
    """What the operator consists of, with the parts that have been added so far."""
    spec, webhooks = manager._spec, manager._webhooks
    lease = manager._lease if manager._leader_elect else None
    if lease and not lease.name:
        if not spec.parts:
            raise SetupError("leader election needs a leader_election_id")
        lease = lease._replace(
            name=f"{spec.parts[0].name}-leader-election".lower().replace("_", "-")
        )
    return replace(spec, lease=lease, webhooks=None if not webhooks or webhooks.empty else webhooks)


def runtime_of(manager: Manager) -> Runtime:
    return manager._runtime


def add_at_home(manager: Manager, reconciler: AnyReconciler) -> None:
    """From a plugin's `setup`: add a reconciler that stays at home, even if there is a fleet."""
    manager._spec.parts.append(reconciler)
    manager._add_reconciler(reconciler, reconciler.name, at_home=True)


def options_type(plugin: Plugin[OptionsT]) -> type[OptionsT]:
    return cast(type[OptionsT], type_argument(type(plugin), Plugin) or Options)


def given_options(plugin: Plugin[OptionsT]) -> OptionsT | None:
    """Those that the plugin was made with, if any."""
    return plugin._options


def set_options(plugin: Plugin[OptionsT], options: OptionsT) -> None:
    plugin._options = options


def check_part(part: object) -> None:
    if not isinstance(part, Reconciler | SyncReconciler | Plugin):
        from ctrlpy.webhook.hooks import Webhook

        if not isinstance(part, Webhook):
            hint = f"write {part.__name__}()" if isinstance(part, type) else f"got {part!r}"
            raise SetupError(
                f"expected an instance of a Reconciler or Plugin, or a webhook: {hint}"
            )
    if not hasattr(part, "name"):
        raise SetupError(f"{type(part).__name__} needs a `name`")


def _address(given: str | None, default: str | None) -> str | None:
    if given is None:
        return default
    if given in ("", "0"):
        return None
    endpoints.parse_address(given)
    return given


def _faults(
    namespaces: Sequence[str],
    namespace_selector: Labels | None,
    concurrency: int,
    shards: int | None,
    leader_elect: bool | None,
) -> Iterator[str]:
    if isinstance(namespaces, str):
        yield f"namespaces takes a list: write [{namespaces!r}]"
    if namespace_selector is not None and not Selector.parse(namespace_selector):
        yield "the namespace selector is empty; to watch all namespaces, leave it out"
    if set(str(Selector.parse(namespace_selector))) & set("<>"):
        yield "a namespace selector cannot compare numbers"
    if namespace_selector is not None and namespaces:
        yield "choose namespaces either by name or by a selector"
    if concurrency < 1:
        yield "concurrency must be at least 1"
    if shards is not None and not 1 <= shards <= MOST_SHARDS:
        yield f"the number of shards must be from 1 to {MOST_SHARDS}"
    if shards and leader_elect is False:
        yield "shards need leader election"


def _only_member(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
