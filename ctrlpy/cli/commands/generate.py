"""`ctrlpy generate crds`, `deploy`, `helm`, `member` and `models`."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ctrlpy.cli.commands.cluster import cluster_options, reported
from ctrlpy.cli.commands.output import emit, output_options
from ctrlpy.cli.commands.target import Program

if TYPE_CHECKING:
    from ctrlpy.manager.manager import Part

F = TypeVar("F", bound=Callable[..., Any])

_PASS_FLAGS_ON = {"ignore_unknown_options": True}


def _label(_context: object, _param: object, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise click.BadParameter("write up to 63 lower-case letters, digits and '-'")
    return text


def _image(_context: object, _param: object, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[^-\s]\S*", text):
        raise click.BadParameter("write one such as registry.example.com/widget:1.0")
    return text


def _operator_options(command: F) -> F:
    for decorate in (
        click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[FLAGS]..."),
        click.argument("target", type=Program),
        click.option(
            "--install-namespace",
            metavar="NAME",
            callback=_label,
            help="An existing namespace to run in. Default: a new one, <name>-system.",
        ),
        click.option(
            "--name",
            metavar="NAME",
            callback=_label,
            help="Of the Deployment; all other names follow from it. "
            "Default: that in the --output file, else <first controller>-operator.",
        ),
    ):
        command = decorate(command)
    return command


@click.group()
def generate() -> None:
    """Write CRDs, manifests, a chart or models. The same input gives the same bytes."""


@generate.command(context_settings=_PASS_FLAGS_ON, short_help="The CRDs of an operator's kinds.")
@click.option(
    "--against",
    metavar="OLD",
    help="Fail if a change could strand or prune stored objects. OLD is a file or folder with "
    "the earlier CRDs, or the word cluster.",
)
@cluster_options
@_operator_options
@output_options
def crds(
    target: Program,
    flags: Sequence[str],
    against: str | None,
    kubeconfig: Path | None,
    context: str | None,
    name: str | None,
    install_namespace: str | None,
    output: Path | None,
    check: bool,
) -> None:
    """Write the CRDs of the kinds that TARGET defines, as YAML.

    TARGET is a Python file or module that calls ctrlpy.main. FLAGS are the operator's, such as
    --controllers. --name and --install-namespace matter only for a conversion webhook's address.
    """
    if (kubeconfig or context) and against != "cluster":
        raise click.UsageError("--kubeconfig and --context go with --against cluster.")
    if against == "":
        raise click.UsageError("--against needs a file, a folder or the word cluster.")
    from ctrlpy.cli.commands.against import require_compatible
    from ctrlpy.cli.commands.packaging import crds_text, staged_crds
    from ctrlpy.cli.commands.staging import Stage

    def write(parts: Sequence["Part"], args: Sequence[str], keywords: Mapping[str, Any]) -> None:
        stage = Stage(parts, args, keywords.get("options"), keywords.get("members"))
        if not (found := staged_crds(stage, name=name, namespace=install_namespace, output=output)):
            raise click.ClickException(f"{target.text} defines no kind of its own.")
        if against:
            require_compatible(found, against, kubeconfig, context)
        emit(crds_text(stage, found), output, check=check)

    target.run(flags, write)


@generate.command(context_settings=_PASS_FLAGS_ON, short_help="All that a cluster needs to run it.")
@click.option(
    "--image",
    required=True,
    metavar="IMAGE",
    callback=_image,
    help="Its entry point must run TARGET, as a user with a number other than 0.",
)
@click.option(
    "--replicas",
    type=click.IntRange(min=1),
    metavar="N",
    help="Default: 2, or 1 with --no-leader-elect or on the host's network.",
)
@click.option("--metrics-service", is_flag=True, help="Add a Service for the metrics.")
@click.option("--service-monitor", is_flag=True, help="Add that Service and a ServiceMonitor.")
@click.option("--user-roles", is_flag=True, help="Add an editor and a viewer role for its kinds.")
@click.option("--cert-manager", is_flag=True, help="Have cert-manager issue its certificates.")
@_operator_options
@output_options
def deploy(
    target: Program,
    flags: Sequence[str],
    name: str | None,
    install_namespace: str | None,
    output: Path | None,
    check: bool,
    **choices: Any,
) -> None:
    """Write the CRDs, Namespace, RBAC, Deployment and webhook objects of TARGET, as YAML.

    TARGET is a Python file or module that calls ctrlpy.main. FLAGS are the operator's, such as
    --controllers or --namespace: they shape the result and become the container's arguments.
    `ctrlpy run TARGET --help` lists them. Put them after -- if one is also an option here.
    Secret options, and required ones that are left out, are read from the Secret <name>-options.
    """
    from ctrlpy.cli.commands.packaging import deploy_text
    from ctrlpy.cli.commands.staging import Stage

    def write(parts: Sequence["Part"], args: Sequence[str], keywords: Mapping[str, Any]) -> None:
        stage = Stage(parts, args, keywords.get("options"), keywords.get("members"))
        text, notes = deploy_text(
            stage, flags, name=name, namespace=install_namespace, output=output, **choices
        )
        emit(text, output, check=check)
        for note in notes:
            click.echo(f"Note: {note}", err=True)

    target.run(flags, write)


@generate.command(context_settings=_PASS_FLAGS_ON, short_help="The same as a Helm chart.")
@click.option("--image", metavar="IMAGE", callback=_image, help="The default of the value image.")
@click.option(
    "--name",
    metavar="NAME",
    callback=_label,
    help="The chart's. Default: that in the --output folder, else <first controller>-operator.",
)
@click.argument("target", type=Program)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[FLAGS]...")
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The chart's folder. Other files in it are left alone.",
)
@click.option("--check", is_flag=True, help="Write nothing, and fail if the chart is stale.")
def helm(
    target: Program,
    flags: Sequence[str],
    image: str | None,
    name: str | None,
    output: Path,
    check: bool,
) -> None:
    """Write a Helm chart that installs TARGET under any release name, in any namespace.

    TARGET and FLAGS are as for `generate deploy`. The operator's options become values, with what
    FLAGS give them as their defaults. The other FLAGS become the container's arguments.
    """
    from ctrlpy.cli.commands.packaging import chart_files
    from ctrlpy.cli.commands.staging import Stage

    def write(parts: Sequence["Part"], args: Sequence[str], keywords: Mapping[str, Any]) -> None:
        stage = Stage(parts, args, keywords.get("options"), keywords.get("members"))
        for path, text in chart_files(stage, flags, name=name, image=image, output=output).items():
            emit(text, output / path, check=check)

    target.run(flags, write)


@generate.command(context_settings=_PASS_FLAGS_ON, short_help="What each member of a fleet needs.")
@_operator_options
@output_options
def member(
    target: Program,
    flags: Sequence[str],
    name: str | None,
    install_namespace: str | None,
    output: Path | None,
    check: bool,
) -> None:
    """Write the CRDs, Namespace, ServiceAccount and roles that TARGET needs in a member, as YAML.

    TARGET and FLAGS are as for `generate deploy`. Apply the result in each member, and put a token
    of that ServiceAccount into the member's kubeconfig.
    """
    from ctrlpy.cli.commands.packaging import member_text
    from ctrlpy.cli.commands.staging import Stage

    def write(parts: Sequence["Part"], args: Sequence[str], keywords: Mapping[str, Any]) -> None:
        stage = Stage(parts, args, keywords.get("options"), keywords.get("members"))
        emit(member_text(stage, name=name, namespace=install_namespace), output, check=check)

    target.run(flags, write)


@generate.command(short_help="Typed models for anyone's CRDs.")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(exists=True))
@click.option(
    "--from-cluster",
    "wanted",
    metavar="NAMES",
    multiple=True,
    help="Read these CRDs or API groups from a cluster. Repeat it, or separate by commas.",
)
@cluster_options
@output_options
def models(
    paths: Sequence[str],
    wanted: Sequence[str],
    kubeconfig: Path | None,
    context: str | None,
    output: Path | None,
    check: bool,
) -> None:
    """Write one Python module with models of the CRDs in these files and folders, or a cluster."""
    names = [name.strip() for each in wanted for name in each.split(",") if name.strip()]
    if not (paths or names):
        raise click.UsageError("give a PATH with CRDs, or --from-cluster with a CRD or API group.")
    if (kubeconfig or context) and not names:
        raise click.UsageError("--kubeconfig and --context go with --from-cluster.")
    import asyncio

    from ctrlpy import manifests
    from ctrlpy.codegen import CodegenError
    from ctrlpy.codegen.fetching import fetch_crds
    from ctrlpy.codegen.models import models_for
    from ctrlpy.rest import Config

    with reported(CodegenError, manifests.ManifestError):
        found = [obj for path in paths for obj in manifests.load(path)]
        if names:
            config = Config.load(kubeconfig=kubeconfig, context=context)
            found += asyncio.run(fetch_crds(config, names))
        emit(models_for(found), output, check=check)
