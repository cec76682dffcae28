"""`ctrlpy run`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ctrlpy.cli.commands.target import Program

if TYPE_CHECKING:
    from ctrlpy.manager.manager import Part


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option(
    "--reload",
    is_flag=True,
    help="Restart when a .py or .j2 file in TARGET's folder or package changes. "
    "A sandbox is kept, with its objects.",
)
@click.argument("target", type=Program)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[FLAGS]...")
def run(reload: bool, target: Program, flags: Sequence[str]) -> None:
    """Run TARGET, a Python file or module that calls ctrlpy.main.

    FLAGS go to the operator, and `ctrlpy run TARGET --help` lists them all. The usual ones:

    \b
      --sandbox          Run against a throwaway local control plane.
      --kubeconfig FILE  Run against this cluster. There is also --context.
      --namespace NAMES  Watch only these namespaces.
      --install-crds     Install or update the operator's own CRDs.
      --apply PATH       Apply a file or folder of manifests.
      --once             Exit when all has settled, and print each object's state.
    """
    rest = [flag for flag in flags if flag != "--reload"]
    if (reload or "--reload" in flags) and not {"-h", "--help"} & set(rest):
        from ctrlpy.cli.commands.reloading import supervise

        supervise(target, rest)
    target.run(rest, operate)


def operate(parts: Sequence["Part"], args: Sequence[str], keywords: Mapping[str, Any]) -> NoReturn:
    from ctrlpy.cli.operator import main

    main(*parts, args=args, **keywords)
