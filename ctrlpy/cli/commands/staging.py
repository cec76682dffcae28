"""An operator put together as it will be in its Pod, with no cluster."""

import re
from collections.abc import Sequence

import click

from ctrlpy.cli.commands.operator_flags import read_flags
from ctrlpy.manager import Manager
from ctrlpy.manager.assembly import Part
from ctrlpy.rest import Config
from ctrlpy.rest.settings import Cluster, User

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
    parts: Sequence[Part], args: Sequence[str], *, name: str | None, namespace: str | None
) -> tuple[Manager, str]:
    """A manager that must never run, and the name of its Deployment."""
    chosen, settings = read_flags(parts, args)
    for field, why in _NOT_FOR_A_POD.items():
        if getattr(settings, field):
            flag = f"--{field.replace('_', '-')}"
            raise click.UsageError(f"a deployed operator takes no {flag}: {why}.")
    stem = re.sub(r"[^a-z0-9]+", "-", chosen[0].name.lower()).strip("-")
    name = name or f"{stem.removesuffix('-operator')}-operator"
    namespace = namespace or f"{name}-system"
    if max(len(name), len(namespace)) > _LONGEST_LABEL:
        raise click.UsageError(f"{name} is too long for a namespace; give a shorter --name.")
    nowhere = Cluster(server="https://staging.invalid")
    config = Config(nowhere, User(), namespace=namespace, in_cluster=True)
    manager = Manager(*chosen, config=config, **settings.manager_options())
    manager._check()
    return manager, name
