"""`ctrlpy.main`: from the command line to an exit code."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ctrlpy.cli import flags, lease_flags, plugin_flags, session, webhook_flags
from ctrlpy.cli.offline import describe_offline, offline_config
from ctrlpy.cli.parsing import Command, Sections
from ctrlpy.controller import Reconciler, SyncReconciler
from ctrlpy.controller.declaration import SetupError
from ctrlpy.manager import Options, Plugin
from ctrlpy.manager.manager import LifespanArgument, Part, check_part
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.rest import Config
from ctrlpy.rest.errors import ConfigError

if TYPE_CHECKING:
    from ctrlpy.fleet import MemberProvider


def main(
    *parts: Part,
    args: Sequence[str] | None = None,
    options: Options | type[Options] | None = None,
    lifespan: LifespanArgument | None = None,
    members: "MemberProvider | None" = None,
) -> NoReturn:
    """Run reconcilers, webhooks or plugins as an operator, with the standard flags, and exit.

    The exit code is 0 after a clean stop, 1 after a failure and 2 for wrong usage.

    Args:
        args: The command line. Default: `sys.argv[1:]`.
        options: A class whose fields become flags, or an instance that holds their defaults.
            Reconcilers and webhooks read the result as `self.options`.
        lifespan: Opens and closes what all parts share, as for `Manager`.
        members: Where the members of a fleet come from, unless `--member-secrets` is given.
    """
    if not parts:
        _refuse("ctrlpy.main needs a reconciler or a plugin, or a webhook")
    try:
        for part in parts:
            check_part(part)
        built = command(parts, options, lifespan, members)
    except SetupError as error:
        _refuse(str(error))
    built.main(args)


def command(
    parts: Sequence[Part],
    options: Options | type[Options] | None = None,
    lifespan: LifespanArgument | None = None,
    members: "MemberProvider | None" = None,
) -> Command:
    plugins = [part for part in parts if isinstance(part, Plugin)]
    opt_in = [plugin.name for plugin in plugins if plugin.opt_in]
    exception = f", but {', '.join(opt_in)} only in a sandbox" if opt_in else ""
    choice = flags.option(
        "--controllers",
        f"Which of {', '.join(part.name for part in parts)} to run. Default: all{exception}.",
        metavar="NAMES",
        multiple=True,
        callback=flags.comma_list,
    )
    # Whether a plugin has webhooks shows only in its `setup`, which needs the flags.
    may_have_webhooks = not all(isinstance(part, Reconciler | SyncReconciler) for part in parts)
    of_plugins = {f"Plugin {p.name}": list(plugin_flags.plugin_options(p)) for p in plugins}
    own = [] if options is None else list(plugin_flags.operator_options(options))
    taken = {name for group in (own, *of_plugins.values()) for each in group for name in each.opts}
    taken |= {name for plugin in plugins for names in plugin.aliases.values() for name in names}
    built = Command(
        {
            "Options": flags.common_options(),
            "Many clusters": flags.fleet_options(taken=taken),
            "Secure metrics": flags.secure_metrics_options(taken=taken),
            "Timers of leader election": lease_flags.lease_options(taken=taken),
            "Controllers": [choice, *flags.controller_options()],
            "Webhooks": webhook_flags.webhook_options() if may_have_webhooks else [],
            "This operator": own,
            **of_plugins,
        },
        functools.partial(_for_help, parts, options, members),
        callback=functools.partial(_run, parts, options, lifespan, members),
        help="Run this Kubernetes operator. Each flag is also an environment variable: "
        "--log-level is CTRLPY_LOG_LEVEL.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    _require_free(own, built)
    built.add_aliases(webhook_flags.ALIASES if may_have_webhooks else {})
    for plugin in plugins:
        built.add_aliases(plugin.aliases)
    return built


def _require_free(own: Sequence[click.Option], built: click.Command) -> None:
    names = ["--help", *(n for each in built.params for n in (*each.opts, *each.secondary_opts))]
    for name in (name for each in own for name in (*each.opts, *each.secondary_opts)):
        if names.count(name) > 1:
            raise SetupError(
                f"the flag {name} is taken: rename that field of the options, "
                'or give it another flag with Annotated[..., Flag("--other-name")]'
            )


def _run(
    parts: Sequence[Part],
    options: Options | type[Options] | None,
    lifespan: LifespanArgument | None,
    members: "MemberProvider | None",
    /,
    **values: Any,
) -> NoReturn:
    chosen, settings = resolve(parts, options, members, **values)
    _check_names(chosen, settings)
    sys.exit(session.run(chosen, dataclasses.replace(settings, lifespan=lifespan)))


def resolve(
    parts: Sequence[Part],
    options: Options | type[Options] | None = None,
    members: "MemberProvider | None" = None,
    /,
    *,
    controllers: Sequence[str],
    **values: Any,
) -> tuple[list[Part], flags.Settings]:
    """The parts that the flags choose, with their options set, and the other flags."""
    if values.get("members") is None:
        values["members"] = members
    names = {field.name for field in dataclasses.fields(flags.Settings)} & values.keys()
    settings = flags.Settings(
        **{name: values[name] for name in names},
        webhooks=webhook_flags.chosen_options(values),
        lease_timers=lease_flags.chosen_timers(values),
        options=None if options is None else plugin_flags.chosen_options(options, values),
    )
    if settings.sandbox and (settings.kubeconfig or settings.context):
        raise click.UsageError("--sandbox goes with neither --kubeconfig nor --context.")
    if settings.sandbox and settings.server:
        raise click.UsageError("--sandbox does not go with --server.")
    if settings.dry_run and not settings.once:
        raise click.UsageError("--dry-run shows one pass of each object, so it needs --once.")
    if settings.namespace and settings.namespace_selector:
        raise click.UsageError("--namespace does not go with --namespace-selector.")
    if settings.shards and settings.leader_elect is False:
        raise click.UsageError("--shards needs leader election.")
    if settings.metrics_cert_dir and not settings.metrics_secure:
        raise click.UsageError("--metrics-cert-dir needs --metrics-secure.")
    chosen = _choose(parts, controllers, sandbox=settings.sandbox)
    for part in chosen:
        if isinstance(part, Plugin):
            plugin_flags.configure(part, values)
    return chosen, settings


def _check_names(parts: Sequence[Part], settings: flags.Settings) -> None:
    by_name = settings.disable_controllers, settings.disable_webhooks
    if not (any(by_name) or settings.max_concurrent_reconciles or settings.webhooks):
        return
    try:
        config = offline_config() if settings.sandbox else settings.load_config()
    except ConfigError:
        config = offline_config(in_cluster=True)
    if spec := _describe_if_possible(parts, config, **settings.manager_options()):
        try:
            spec.check()
        except SetupError as error:
            raise click.UsageError(f"{error}.") from None


def _describe_if_possible(
    parts: Sequence[Part], config: Config, **options: Any
) -> OperatorSpec | None:
    try:
        return describe_offline(parts, config, **options)
    except Exception:
        return None  # The real start reports it.


def _for_help(
    parts: Sequence[Part],
    options: Options | type[Options] | None,
    members: "MemberProvider | None",
    sections: Sections,
) -> Sections:
    """Lists the names that can be disabled, and drops the webhook flags if there is no webhook."""
    spec = _describe_if_possible(parts, offline_config(), options=options, members=members)
    if spec is None:
        return sections
    switches = spec.switches
    known = {
        "disable_controllers": switches.reconcilers + switches.runnables,
        "disable_webhooks": switches.webhooks,
    }
    for option in (option for section in sections.values() for option in section):
        if names := known.get(option.name or ""):
            option.help = f"Any of {', '.join(sorted(set(names)))}."
    return sections if spec.webhooks else {**sections, "Webhooks": []}


def _choose(parts: Sequence[Part], names: Sequence[str], *, sandbox: bool) -> list[Part]:
    known = [part.name for part in parts]
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(
            f"--controllers: there is no {unknown[0]!r}; choose from {', '.join(known)}."
        )
    if names:
        return [part for part in parts if part.name in names]
    chosen = [part for part in parts if sandbox or not (isinstance(part, Plugin) and part.opt_in)]
    if not chosen:
        raise click.UsageError(f"outside a sandbox, name what to run: --controllers {known[0]}.")
    return chosen


def _refuse(message: str) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(1)
