"""`generate crds --against`: the comparison with the CRDs that were shipped before."""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ctrlpy import manifests
from ctrlpy.cli.commands.cluster import reported
from ctrlpy.codegen.compatibility import breaking_changes
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.fetching import fetch_counterparts
from ctrlpy.codegen.models import reading
from ctrlpy.model import Unstructured
from ctrlpy.rest import Config


def require_compatible(
    crds: Sequence[Unstructured], against: str, kubeconfig: Path | None, context: str | None
) -> None:
    """`against` is a file, a folder or the word "cluster"."""
    with reported(CodegenError, manifests.ManifestError):
        if against == "cluster":
            config = Config.load(kubeconfig=kubeconfig, context=context)
            old, source = asyncio.run(fetch_counterparts(config, crds)), config.server
        else:
            objects, source = manifests.load(against), against
            if not (old := [obj for obj in objects if obj.kind == "CustomResourceDefinition"]):
                raise CodegenError(f"{against} holds no CustomResourceDefinition to compare with")
        changes = list(_changes(old, {crd.name: crd for crd in crds}))
    if changes:
        lines = "".join(f"\n  {change}" for change in changes)
        raise click.ClickException(
            f"compared with {source}, these changes could strand or prune stored objects. "
            f"Undo them, or make them in a new version:{lines}"
        )
    if not old:
        click.echo(f"{source} has none of these CRDs, so nothing was compared.", err=True)


def _changes(old: Sequence[Unstructured], new: dict[str, Unstructured]) -> Iterator[str]:
    for crd in old:
        if crd.name not in new:
            yield f"{crd.name}: the CRD is dropped or renamed, and its objects are left behind"
            continue
        with reading(crd):
            yield from (f"{crd.name}: {each}" for each in breaking_changes(crd, new[crd.name]))
