"""The options and errors of the commands that talk to a cluster."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def cluster_options(command: F) -> F:
    kubeconfig = click.option(
        "--kubeconfig",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Default: $KUBECONFIG, then the Pod's service account, then ~/.kube/config.",
    )
    context = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
    return kubeconfig(context(command))


@contextlib.contextmanager
def reported(*others: type[Exception]) -> Iterator[None]:
    """Turns a failed request, a bad kubeconfig and these errors into a message and exit code 1."""
    from ctrlpy.rest import ApiError, ConfigError

    expected: tuple[type[Exception], ...] = (ApiError, *others)
    try:
        yield
    except ConfigError as error:
        # Only an operator has a --sandbox to suggest.
        raise click.ClickException(str(error).partition(", or --sandbox")[0]) from None
    except expected as error:
        raise click.ClickException(str(error)) from None
