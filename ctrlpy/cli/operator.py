"""`ctrlpy.main`: from the command line to an exit code."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from ctrlpy.cli import flags, session
from ctrlpy.controller import Reconciler
from ctrlpy.manager import Plugin
from ctrlpy.manager.manager import Part


def main(*parts: Part, args: Sequence[str] | None = None) -> NoReturn:
    """Run reconcilers or plugins as an operator, with the standard flags, and exit.

    The exit code is 0 after a clean stop, 1 after a failure and 2 for wrong usage.

    Args:
        args: The command line. Default: `sys.argv[1:]`.
    """
    for part in parts:
        if not isinstance(part, Reconciler | Plugin):
            hint = f"write {part.__name__}()" if isinstance(part, type) else f"got {part!r}"
            _refuse(f"ctrlpy.main takes instances of Reconciler or Plugin: {hint}")
        if not hasattr(part, "name"):
            _refuse(f"{type(part).__name__} needs a `name`")
    if not parts:
        _refuse("ctrlpy.main needs a reconciler or a plugin")
    command(parts).main(args)


def command(parts: Sequence[Part]) -> click.Command:
    def run(controllers: Sequence[str], **values: Any) -> NoReturn:
        names = [field.name for field in dataclasses.fields(flags.Settings)]
        settings = flags.Settings(**{name: values[name] for name in names})
        if settings.sandbox and (settings.kubeconfig or settings.context):
            raise click.UsageError("--sandbox goes with neither --kubeconfig nor --context.")
        chosen = _choose(parts, controllers, sandbox=settings.sandbox)
        for part in chosen:
            if isinstance(part, Plugin):
                flags.configure(part, values)
        sys.exit(session.run(chosen, settings))

    opt_in = [part.name for part in parts if isinstance(part, Plugin) and part.opt_in]
    exception = f", but {', '.join(opt_in)} only in a sandbox" if opt_in else ""
    choice = flags.option(
        "--controllers",
        f"Which of {', '.join(part.name for part in parts)} to run. Default: all{exception}.",
        metavar="NAMES",
        multiple=True,
        callback=flags.comma_list,
    )
    own = [o for part in parts if isinstance(part, Plugin) for o in flags.plugin_options(part)]
    return flags.Command(
        None,
        callback=run,
        params=[choice, *flags.common_options(), *own],
        help="Run this Kubernetes operator. Each flag is also an environment variable: "
        "--log-level is CTRLPY_LOG_LEVEL.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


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
