"""`ctrlpy check`."""

import contextlib
import logging
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import click

from ctrlpy.check import defaults
from ctrlpy.cli.commands.target import Program

_FLAGS = "ctrlpy.operator_flags"
_WARNING = (
    "The cluster is a sandbox, but the operator's calls to other systems are real, "
    "and are repeated many times."
)


class _Command(click.Command):
    """Keeps what follows `--` apart, which click would add to the steps."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_FLAGS] = args[end + 1 :]
        try:
            return super().parse_args(ctx, args[:end])
        except click.NoSuchOption as error:
            message = f"{error.format_message()} The operator's own flags go after `--`."
            raise click.UsageError(message, ctx) from None


class _Progress(contextlib.ExitStack):
    """A bar on standard error, from the moment that the number of cases is known."""

    _bar: Any

    def __call__(self, done: int, total: int) -> None:
        if done:
            self._bar.update(1)
        elif total:
            label = f"Trying {total} disturbed case{'s' * (total != 1)}"
            bar = click.progressbar(length=total, label=label, show_pos=True, file=sys.stderr)
            self._bar = self.enter_context(bar)


@click.command(cls=_Command)
@click.argument("target", type=Program)
@click.argument("steps", nargs=-1, required=True, metavar="STEP... [-- OPERATOR FLAGS]")
@click.option(
    "--waive",
    multiple=True,
    metavar="WHAT",
    help="Accept a property, a kind or a field, as in drift, clean-up:PersistentVolumeClaim or "
    "Widget.status.lastSeen. May be repeated.",
)
@click.option(
    "--budget",
    type=float,
    default=defaults.BUDGET,
    metavar="SECONDS",
    help=f"Start no further case after this long. Default: {defaults.BUDGET:g}.",
)
@click.option(
    "--seed",
    type=int,
    default=defaults.SEED,
    metavar="N",
    help=f"Decides which cases come first. Default: {defaults.SEED}.",
)
@click.option(
    "--timeout",
    type=float,
    default=defaults.TIMEOUT,
    metavar="SECONDS",
    help=f"How long one step may take to settle. Default: {defaults.TIMEOUT:g}.",
)
@click.option("--replay", metavar="CASE", help="Run only this case, which a finding names.")
@click.pass_context
def check(context: click.Context, /, target: Program, steps: Sequence[str], **options: Any) -> None:
    """Find the bugs of TARGET that show only after a crash or an unusual history.

    TARGET is a Python file or module that calls ctrlpy.main. Each STEP is a file or folder of
    manifests. They are applied in order in a sandbox, and then deleted. That run is repeated with
    restarts, crashes, lost answers, missed steps and deleted children, and must end the same.

    The operator's calls to other systems are real, and are repeated many times.

    The exit code is 0 for no findings, 1 for findings, and 2 if it could not check.
    """
    import asyncio

    from ctrlpy.check import checker
    from ctrlpy.check.bench import Order
    from ctrlpy.check.errors import CheckError

    target.source_folder()
    logging.getLogger("ctrlpy").addHandler(logging.NullHandler())
    click.echo(f"Warning: {_WARNING}", err=True)
    order = Order(target=target.text, steps=steps, flags=context.meta[_FLAGS], **options)
    try:
        with _Progress() as progress:
            report = asyncio.run(checker.check(order, progress))
    except CheckError as error:
        click.echo(f"Error: {error}", err=True)
        context.exit(2)
    except KeyboardInterrupt:
        click.echo("Interrupted, so nothing was checked.", err=True)
        context.exit(2)
    except Exception:
        # Python's own exit code would say that there are findings.
        traceback.print_exc()
        context.exit(2)
    click.echo(report)
    context.exit(1 if report.findings else 0)
