"""An operator put together as it will be in its Pod, with no cluster."""

import re
from collections.abc import Sequence

import click

from ctrlpy.cli import operator
from ctrlpy.cli.flags import Settings
from ctrlpy.cli.offline import describe_offline, offline_config
from ctrlpy.manager import Options
from ctrlpy.manager.manager import Part, check_part
from ctrlpy.manager.spec import OperatorSpec

_LONGEST_LABEL = 63
_NOT_FOR_A_POD = {
    "sandbox": "it has a real cluster",
    "once": "it keeps running",
    "kubeconfig": "it uses its ServiceAccount",
    "context": "it uses its ServiceAccount",
    "install_crds": "its CRDs are among the manifests",
    "apply": "it has no rights for that; apply those manifests yourself",
}


def stage(
    parts: Sequence[Part],
    args: Sequence[str],
    options: Options | type[Options] | None = None,
    *,
    name: str | None,
    namespace: str | None,
) -> tuple[OperatorSpec, str]:
    """The operator as it will run in its Pod, and the name of its Deployment."""
    chosen, settings = read_flags(parts, args, options)
    for field, why in _NOT_FOR_A_POD.items():
        if getattr(settings, field):
            flag = f"--{field.replace('_', '-')}"
            raise click.UsageError(f"a deployed operator takes no {flag}: {why}.")
    stem = re.sub(r"[^a-z0-9]+", "-", chosen[0].name.lower()).strip("-")
    name = name or f"{stem.removesuffix('-operator')}-operator"
    namespace = namespace or f"{name}-system"
    if max(len(name), len(namespace)) > _LONGEST_LABEL:
        raise click.UsageError(f"{name} is too long for a namespace; give a shorter --name.")
    config = offline_config(namespace, in_cluster=True)
    spec = describe_offline(chosen, config, **settings.manager_options())
    spec.check()
    return spec, name


def read_flags(
    parts: Sequence[Part], args: Sequence[str], options: Options | type[Options] | None = None
) -> tuple[list[Part], Settings]:
    """What an operator would make of this command line in an empty environment."""
    if not parts:
        raise click.ClickException("ctrlpy.main needs a reconciler, a plugin or a webhook.")
    for part in parts:
        check_part(part)
    command = operator.command(parts, options)
    for parameter in command.params:
        parameter.envvar = None
    try:
        context = command.make_context(None, list(args))
    except click.UsageError as error:
        raise click.UsageError(error.format_message()) from None
    return operator.resolve(parts, options, **context.params)
