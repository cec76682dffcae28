"""The command line of the rig: `python -m checks.node --help`."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import click

from checks.node import host, images, lifecycle, tools
from checks.node.commands import RigError
from checks.node.rig import Rig
from ctrlpy.sandbox import SandboxError

_PASS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_command = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
_network_plugin = click.option(
    "--network-plugin/--no-network-plugin",
    default=True,
    help="Without one, the node is not Ready and runs only Pods on the host's network.",
)


@click.group()
@click.option(
    "--folder",
    envvar="CTRLPY_RIG",
    show_envvar=True,
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The rig's folder. Default: one for this checkout, in the cache.",
)
@click.pass_context
def cli(context: click.Context, folder: Path | None) -> None:
    """Run a one-node Kubernetes cluster that has no route to the outside."""
    if Rig.around() and context.invoked_subcommand != "build":
        raise RigError(f"{context.invoked_subcommand} cannot be used inside a rig")
    context.obj = Rig(folder) if folder else Rig.of_checkout()


@cli.command()
def prepare() -> None:
    """Fill the cache, as up and run would, and list the base images."""
    host.check()
    click.echo("\n".join(tools.prepare().images))


@cli.command()
@_network_plugin
@click.pass_obj
def up(rig: Rig, network_plugin: bool) -> None:
    """Bring the rig up, and keep it until down."""
    with lifecycle.running(rig, network_plugin=network_plugin, keep=True):
        click.echo(f"The node is up. Its logs are in {rig.logs}.")


@cli.command()
@click.pass_obj
def down(rig: Rig) -> None:
    """End everything in the rig. Its logs and the layers of its builds stay."""
    lifecycle.down(rig)


@cli.command("exec", context_settings=_PASS_ON)
@_command
@click.pass_obj
def execute(rig: Rig, command: tuple[str, ...]) -> None:
    """Run a command, such as pytest, kubectl or helm, in the rig that is up."""
    line = rig.inside(command)
    os.execvpe(line[0], line, rig.environment())


@cli.command(context_settings=_PASS_ON)
@_network_plugin
@_command
@click.pass_obj
def run(rig: Rig, network_plugin: bool, command: tuple[str, ...]) -> None:
    """Bring the rig up, run a command in it, and take it down whatever happens."""
    with lifecycle.running(rig, network_plugin=network_plugin):
        # On Ctrl-C, leaving the block ends the command. Until then it has a moment to report.
        process = subprocess.Popen(rig.inside(command), env=rig.environment())
        try:
            status = process.wait()
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
    if status:
        click.echo(f"The logs of the node are in {rig.logs}.", err=True)
    sys.exit(status)


@cli.command(context_settings=_PASS_ON)
@click.argument("context", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("name")
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
@click.pass_obj
def build(rig: Rig, context: Path, name: str, options: tuple[str, ...]) -> None:
    """Build the Dockerfile in CONTEXT as the node's image NAME. OPTIONS go to buildah."""
    if around := Rig.around():
        images.build(around, context, name, options)
    else:
        line = rig.inside([sys.executable, "-m", "checks.node", "build", str(context), name])
        os.execvpe(line[0], [*line, *options], rig.environment())


if __name__ == "__main__":
    for number in lifecycle.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        cli(prog_name="python -m checks.node")
    except (RigError, SandboxError) as error:
        sys.exit(f"Error: {error}")
