"""An operator put together as it will be in its Pod, with no cluster."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctrlpy.cli import operator
from ctrlpy.cli.commands import deferred
from ctrlpy.cli.flags import Settings
from ctrlpy.cli.offline import describe_offline, offline_config
from ctrlpy.cli.parsing import Command
from ctrlpy.cli.plugin_flags import OptionFlag
from ctrlpy.codegen.installation import Setting
from ctrlpy.codegen.kept import KeptNames
from ctrlpy.manager import Options
from ctrlpy.manager.manager import Part, check_part
from ctrlpy.manager.spec import OperatorSpec

if TYPE_CHECKING:
    from ctrlpy.fleet import MemberProvider

_LONGEST_LABEL = 63
_CERTIFICATES = Path("/etc/ctrlpy")
_NOT_FOR_A_POD = {
    "sandbox": "it has a real cluster",
    "once": "it keeps running",
    "kubeconfig": "it uses its ServiceAccount",
    "context": "it uses its ServiceAccount",
    "install_crds": "its CRDs are among the manifests",
    "apply": "it has no rights for that; apply those manifests yourself",
}


class Stage:
    """An operator with its flags read. Required options that were left out have stand-ins."""

    def __init__(
        self,
        parts: Sequence[Part],
        args: Sequence[str],
        options: Options | type[Options] | None = None,
        members: "MemberProvider | None" = None,
    ) -> None:
        self._command, values = _parse(parts, args, options)
        flags = [each for each in self._command.params if isinstance(each, OptionFlag)]
        settings = {flag: deferred.setting_of(flag, values) for flag in flags}
        for flag in flags:
            if flag.needed and values[flag.name or ""] in (None, []):
                values[flag.name or ""] = deferred.stand_in_for(flag)
        self._parts, self._flags = operator.resolve(parts, options, members, **values)
        for field, why in _NOT_FOR_A_POD.items():
            if getattr(self._flags, field):
                name = f"--{field.replace('_', '-')}"
                raise click.UsageError(f"a deployed operator takes no {name}: {why}.")
        running = {None, *(part.name for part in self._parts)}
        self.settings = [setting for flag, setting in settings.items() if flag.plugin in running]
        """The options of the operator, and of the plugins that it runs."""
        self._idle = [setting for setting in settings.values() if setting not in self.settings]

    @property
    def default_name(self) -> str:
        stem = re.sub(r"[^a-z0-9]+", "-", self._parts[0].name.lower()).strip("-")
        return f"{stem.removesuffix('-operator')}-operator"

    def arguments(self, flags: Sequence[str], *, less: Sequence[Setting]) -> list[str]:
        """The container's. They hold no secret, not even that of a plugin which does not run."""
        secrets = [each for each in (*self.settings, *self._idle) if each.secret]
        return list(deferred.without([*less, *secrets], flags, self._command))

    def describe(
        self, namespace: str, names: KeptNames, *, cert_manager: bool = False
    ) -> OperatorSpec:
        """The `names` give way to flags, and to the name that a plugin gives its webhooks."""
        config, options = offline_config(namespace, in_cluster=True), self._flags.manager_options()
        options["leader_election_id"] = options["leader_election_id"] or names.lease
        if cert_manager and options["metrics_secure"]:
            options["metrics_cert_dir"] = options["metrics_cert_dir"] or _CERTIFICATES / "metrics"
        spec = describe_offline(self._parts, config, **options)
        if spec.webhooks and (names.webhooks or cert_manager):
            from ctrlpy.webhook.options import WebhookOptions, given

            wanted: dict[str, Any] = {"name": names.webhooks}
            if cert_manager and spec.webhooks.served:
                wanted["cert_dir"] = _CERTIFICATES / "webhooks"
            wanted = {k: v for k, v in wanted.items() if k not in spec.webhooks.defaults}
            wanted |= given(options["webhooks"] or WebhookOptions())
            options["webhooks"] = WebhookOptions(**wanted)
            spec = describe_offline(self._parts, config, **options)
        spec.check()
        return spec


def choose_names(
    stage: Stage, name: str | None, namespace: str | None, earlier: KeptNames
) -> tuple[str, str, KeptNames]:
    """The Deployment's name, its namespace, and the names of the Lease and the webhooks' objects.

    Those in the earlier output of the same Deployment come first. Then come those that follow
    from `name`. Only if there is neither does the operator's first part decide.
    """
    if name and earlier.deployment and name != earlier.deployment:
        earlier = KeptNames()
    chosen = name or earlier.deployment or stage.default_name
    namespace = namespace or f"{chosen}-system"
    if max(len(chosen), len(namespace)) > _LONGEST_LABEL:
        raise click.UsageError(f"{chosen} is too long for a namespace; give a shorter --name.")
    if earlier.explicit or (name and earlier == KeptNames()):
        derived = names_after(chosen.removesuffix("-operator"))
        lease, webhooks = earlier.lease or derived.lease, earlier.webhooks or derived.webhooks
        earlier = dataclasses.replace(earlier, lease=lease, webhooks=webhooks)
    return chosen, namespace, earlier


def names_after(stem: str) -> KeptNames:
    return KeptNames(lease=f"{stem}-leader-election", webhooks=stem)


def read_flags(parts: Sequence[Part], args: Sequence[str]) -> tuple[list[Part], Settings]:
    """What an operator would make of this command line in an empty environment."""
    return operator.resolve(parts, **_parse(parts, args, None)[1])


def _parse(
    parts: Sequence[Part], args: Sequence[str], options: Options | type[Options] | None
) -> tuple[Command, dict[str, Any]]:
    if not parts:
        raise click.ClickException("ctrlpy.main needs a reconciler, a plugin or a webhook.")
    for part in parts:
        check_part(part)
    command = operator.command(parts, options)
    for parameter in command.params:
        parameter.envvar = None
    try:
        return command, command.make_context(None, list(args)).params
    except click.UsageError as error:
        raise click.UsageError(error.format_message()) from None
