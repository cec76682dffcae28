"""Reading an operator's flags on its behalf."""

from collections.abc import Sequence

import click

from ctrlpy.cli import operator
from ctrlpy.cli.flags import Settings
from ctrlpy.manager.assembly import Part, check_part


def read_flags(parts: Sequence[Part], args: Sequence[str]) -> tuple[list[Part], Settings]:
    """What an operator would make of this command line in an empty environment."""
    if not parts:
        raise click.ClickException("ctrlpy.main needs a reconciler, a plugin or a webhook.")
    for part in parts:
        check_part(part)
    command = operator.command(parts)
    for parameter in command.params:
        parameter.envvar = None
    try:
        context = command.make_context(None, list(args))
    except click.UsageError as error:
        raise click.UsageError(error.format_message()) from None
    return operator.resolve(parts, **context.params)
