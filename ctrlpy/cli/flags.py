"""The flags that every operator has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctrlpy.controller.declaration import SetupError
from ctrlpy.manager.endpoints import parse_address
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.manager import LifespanArgument
from ctrlpy.manager.options import Options
from ctrlpy.manager.sharding.shards import MOST_SHARDS
from ctrlpy.model import Selector, SelectorError
from ctrlpy.rest import Config
from ctrlpy.rest.config import with_server
from ctrlpy.telemetry.logs import LogFormat

if TYPE_CHECKING:
    from ctrlpy.fleet import MemberProvider
    from ctrlpy.webhook import WebhookOptions


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The values of an operator's standard flags."""

    kubeconfig: Path | None
    context: str | None
    server: str | None
    namespace: Sequence[str]
    namespace_selector: str | None
    concurrency: int
    max_concurrent_reconciles: Mapping[str, int]
    disable_controllers: Sequence[str]
    leader_elect: bool | None
    leader_election_id: str | None
    leader_election_namespace: str | None
    shards: int | None
    debug_bind_address: str | None
    dry_run: bool
    metrics_bind_address: str | None
    health_probe_bind_address: str | None
    log_level: str
    log_format: LogFormat | None
    install_crds: bool
    apply: Sequence[Path]
    once: bool
    sandbox: bool
    metrics_secure: bool = False
    metrics_cert_dir: Path | None = None
    disable_webhooks: Sequence[str] = ()
    webhooks: "WebhookOptions | None" = None
    lease_timers: LeaseTimers | None = None
    lifespan: LifespanArgument | None = None
    options: Options | None = None
    members: "MemberProvider | None" = None

    def load_config(self) -> Config:
        config = Config.load(kubeconfig=self.kubeconfig, context=self.context)
        return with_server(config, self.server) if self.server else config

    def manager_options(self) -> dict[str, Any]:
        return {
            "namespaces": self.namespace,
            "namespace_selector": self.namespace_selector,
            "shards": self.shards,
            "debug_bind_address": self.debug_bind_address,
            "dry_run": self.dry_run,
            "concurrency": self.concurrency,
            "max_concurrent_reconciles": self.max_concurrent_reconciles,
            "disable_controllers": self.disable_controllers,
            "disable_webhooks": self.disable_webhooks,
            "webhooks": self.webhooks,
            "leader_elect": self.leader_elect,
            "leader_election_id": self.leader_election_id,
            "leader_election_namespace": self.leader_election_namespace,
            "metrics_bind_address": self.metrics_bind_address,
            "metrics_secure": self.metrics_secure,
            "metrics_cert_dir": self.metrics_cert_dir,
            "health_probe_bind_address": self.health_probe_bind_address,
            "in_sandbox": self.sandbox,
            "lifespan": self.lifespan,
            **({"lease_timers": self.lease_timers} if self.lease_timers else {}),
            **({} if self.options is None else {"options": self.options}),
            **({} if self.members is None else {"members": self.members}),
        }


def option(
    flag: str,
    help: str,
    *,
    key: str | None = None,
    cls: type[click.Option] = click.Option,
    **settings: Any,
) -> click.Option:
    """A flag that can also be set as `CTRLPY_<FLAG>` in the environment."""
    stem = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    names = [flag, key or stem]
    return cls(names, help=help, envvar=f"CTRLPY_{stem.upper()}", **settings)


def comma_list(_context: object, _param: object, values: Sequence[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _namespaces(context: object, param: object, values: Sequence[str]) -> list[str]:
    names = comma_list(context, param, values)
    if values and not names:
        raise click.BadParameter("it is empty; to watch all namespaces, leave it out")
    return names


def _address(_context: object, _param: object, address: str | None) -> str | None:
    try:
        if address not in (None, "", "0"):
            parse_address(address or "")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return address


def _selector(_context: object, _param: object, text: str | None) -> str | None:
    try:
        if text is not None and not Selector.parse(text):
            raise click.BadParameter("it is empty; to watch all namespaces, leave it out")
    except SelectorError as error:
        raise click.BadParameter(str(error)) from None
    return text


def _limits(context: object, param: object, values: Sequence[str]) -> dict[str, int]:
    limits = {}
    for pair in comma_list(context, param, values):
        name, _, limit = pair.partition("=")
        if not (limit.isdecimal() and int(limit) > 0):
            raise click.BadParameter(f"{name} needs a whole number from 1 up, not {limit!r}")
        limits[name] = int(limit)
    return limits


def controller_options() -> list[click.Option]:
    return [
        option(
            "--disable-controllers",
            "Leave these out.",
            metavar="NAMES",
            multiple=True,
            callback=comma_list,
        ),
        option(
            "--concurrency",
            "Passes at once, for each controller that does not set its own.",
            type=click.IntRange(min=1),
            metavar="N",
            default=8,
            show_default=True,
        ),
        option(
            "--max-concurrent-reconciles",
            "Passes at once for one controller. Also --NAME-max-concurrent-reconciles N.",
            metavar="NAME=N",
            multiple=True,
            callback=_limits,
        ),
    ]


def secure_metrics_options(*, taken: Collection[str]) -> list[click.Option]:
    """A name that is `taken` by a plugin's flag or alias keeps the plugin's meaning."""
    options = [
        option(
            "--metrics-secure/--no-metrics-secure",
            "Serve /metrics over TLS, only to callers whom RBAC lets get that URL. Default: off.",
        ),
        option(
            "--metrics-cert-dir",
            "A folder with tls.crt and tls.key for them. Default: a self-signed certificate.",
            type=click.Path(file_okay=False, path_type=Path),
        ),
    ]
    return [each for each in options if each.opts[0] not in taken]


def fleet_options(*, taken: Collection[str]) -> list[click.Option]:
    """A name that is `taken` by a plugin's flag or alias keeps the plugin's meaning."""
    secrets = option(
        "--member-secrets",
        "Work in the clusters of the kubeconfig Secrets that carry these labels, in the "
        "operator's namespace.",
        key="members",
        metavar="SELECTOR",
        callback=_member_secrets,
    )
    return [] if secrets.opts[0] in taken else [secrets]


def _member_secrets(_context: object, _param: object, text: str | None) -> "MemberProvider | None":
    if text is None:
        return None
    from ctrlpy.fleet import MemberSecrets

    try:
        return MemberSecrets(text)
    except (SelectorError, SetupError) as error:
        raise click.BadParameter(str(error)) from None


def common_options() -> list[click.Option]:
    existing = click.Path(exists=True, path_type=Path)
    address: dict[str, Any] = {"metavar": "HOST:PORT", "callback": _address}
    return [
        option("--sandbox", "Run against a throwaway local control plane.", is_flag=True),
        option(
            "--kubeconfig",
            "Default: $KUBECONFIG, then the Pod's service account, then ~/.kube/config.",
            type=click.Path(dir_okay=False, path_type=Path),
        ),
        option("--context", "The kubeconfig context to use.", metavar="NAME"),
        option(
            "--server", "The API server's address, in place of the kubeconfig's.", metavar="URL"
        ),
        option(
            "--namespace",
            "Watch only these namespaces. Repeat it, or separate by commas.",
            metavar="NAMES",
            multiple=True,
            callback=_namespaces,
        ),
        option(
            "--namespace-selector",
            "Watch the namespaces that carry these labels, as they come and go.",
            metavar="SELECTOR",
            callback=_selector,
        ),
        option("--install-crds", "Install or update this operator's own CRDs.", is_flag=True),
        option("--apply", "Apply a file or folder of manifests.", type=existing, multiple=True),
        option(
            "--once",
            "Exit when all has settled, print each object's state, and fail if a pass fails.",
            is_flag=True,
        ),
        option(
            "--dry-run",
            "With --once: store nothing, and print what the first pass would change.",
            is_flag=True,
        ),
        option(
            "--shards",
            "Share the objects among all replicas, in this many parts.",
            type=click.IntRange(1, MOST_SHARDS),
            metavar="N",
        ),
        option(
            "--leader-elect/--no-leader-elect",
            "Work only while holding a Lease. Default: on in a cluster.",
            default=None,
        ),
        option(
            "--leader-election-id",
            "The Lease's name. Default: <first controller>-leader-election.",
            metavar="NAME",
        ),
        option(
            "--leader-election-namespace",
            "The Lease's namespace. Default: the Pod's or the context's.",
            metavar="NAME",
        ),
        option(
            "--leader-elect-resource-lock",
            "Only Leases are supported.",
            type=click.Choice(["leases"]),
            hidden=True,
        ),
        option(
            "--metrics-bind-address",
            "Serve /metrics here; 0 for nowhere. Default: :8080 in a cluster.",
            **address,
        ),
        option(
            "--health-probe-bind-address",
            "Serve /healthz and /readyz here; 0 for nowhere. Default: :8081 in a cluster.",
            **address,
        ),
        option(
            "--debug-bind-address",
            "Serve `ctrlpy status`, `ctrlpy explain` and a page here. Default: in a sandbox only.",
            **address,
        ),
        option(
            "--log-level",
            "The least level that is logged.",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
            show_default=True,
        ),
        option(
            "--log-format",
            "Default: json in a cluster, else text.",
            type=click.Choice(["text", "json"]),
        ),
    ]
