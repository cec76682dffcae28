"""`ctrlpy sandbox`."""

import contextvars
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click


@click.command()
@click.option(
    "--kubernetes-version",
    metavar="VERSION",
    help="Such as 1.34 or 1.34.3. Default: $CTRLPY_KUBERNETES_VERSION, else 1.34.",
)
@click.option(
    "--apply",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Apply a file or folder of manifests, with any status in them. May be repeated.",
)
def sandbox(kubernetes_version: str | None, apply: Sequence[Path]) -> None:
    """Run a real API server, etcd and controller manager on loopback, until Ctrl-C.

    Standard output gets one line, which points a shell at it. No container runs: a stand-in marks
    Pods ready. Your kubeconfig is neither read nor changed.
    """
    from ctrlpy.cli import session
    from ctrlpy.cli.commands.staging import read_flags
    from ctrlpy.manager import Manager, Plugin
    from ctrlpy.sandbox import Sandbox

    control_plane = Sandbox(kubernetes_version=kubernetes_version)

    async def announce() -> None:
        click.echo(f"export KUBECONFIG={shlex.quote(str(control_plane.kubeconfig))}")

    class Announcer(Plugin):
        name = "sandbox"

        def setup(self, manager: Manager) -> None:
            manager.add_runnable(announce)

    # The debug port is left to the operator that somebody is about to run.
    args = ["--sandbox", "--debug-bind-address=0", *(f"--apply={path}" for path in apply)]
    context = contextvars.copy_context()
    context.run(session.lent_sandbox.set, control_plane)
    sys.exit(context.run(session.run, *read_flags([Announcer()], args)))
