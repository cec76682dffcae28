"""`ctrlpy status` and `ctrlpy explain`: questions to a running operator's debug endpoint."""

import http.client
import itertools
import json
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urlencode

import click

from ctrlpy.cli.table import format_table, printable
from ctrlpy.manager.debug import DEFAULT_ADDRESS
from ctrlpy.manager.debug.wording import Data, Link, Section, explain_sections, status_sections

_WIDEST_CELL = 60

_address = click.option(
    "--address",
    metavar="HOST:PORT",
    default=DEFAULT_ADDRESS,
    show_default=True,
    envvar="CTRLPY_DEBUG_ADDRESS",
    help="The operator's --debug-bind-address, or a port forwarded to it.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")


@click.command()
@_address
@_json
def status(address: str, as_json: bool) -> None:
    """Show a running operator's controllers, watches and failing objects."""
    _show(_ask(address, "/status"), status_sections, as_json)


@click.command()
@click.argument("name", metavar="KIND/NAME")
@click.option("--namespace", "-n", metavar="NAME", help="Default: any namespace.")
@click.option("--cluster", metavar="NAME", help="A member of the fleet. Default: any.")
@_address
@_json
def explain(
    name: str, namespace: str | None, cluster: str | None, address: str, as_json: bool
) -> None:
    """Show why an object was reconciled, what was written, and what comes next."""
    kind, *key = name.split("/")
    if not (kind and all(key) and len(key) in ((1,) if namespace else (1, 2))):
        raise click.BadArgumentUsage(f"name an object as KIND/NAME, not {name!r}.")
    named = "/".join(filter(None, (kind, namespace, *key)))
    query = urlencode({"object": named, **({"cluster": cluster} if cluster else {})})
    _show(_ask(address, f"/explain?{query}"), explain_sections, as_json)


def _ask(address: str, path: str) -> Data:
    host = address.removeprefix("http://").rstrip("/")
    advice = "Start the operator with --debug-bind-address, and pass the same as --address."
    try:
        connection = http.client.HTTPConnection(
            f"localhost{host}" if host[:1] == ":" else host, timeout=10
        )
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise click.ClickException(
            f"no operator answers at {address} ({error}). {advice}"
        ) from None
    try:
        answer: Any = json.loads(body) if response.status == 200 else None
    except ValueError:
        answer = None
    if not (isinstance(answer, dict) and answer.keys() & {"controllers", "written_by"}):
        said = printable(body[:80].decode(errors="replace").strip())
        raise click.ClickException(f"{address} answered {response.status} {said!r}. {advice}")
    return answer


def _show(answer: Data, sections: Callable[[Data], Sequence[Section]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(answer, indent=2))
    else:
        click.echo("\n\n".join("\n".join(_lines(section)) for section in sections(answer)))


def _lines(section: Section) -> Iterator[str]:
    yield click.style(printable(section.title), bold=True, fg="red" if section.alarming else None)
    yield from map(printable, section.notes)
    rows = [
        line
        for row in section.rows
        for line in itertools.zip_longest(*map(_wrapped, row), fillvalue="")
    ]
    if rows:
        yield format_table([name.upper() for name in section.header], rows)


def _wrapped(cell: str | Link | list[str]) -> list[str]:
    """A long error must not push the columns after it off the screen."""
    if isinstance(cell, Link):
        return [str(cell)]
    wrapper = textwrap.TextWrapper(
        _WIDEST_CELL, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    lines = cell if isinstance(cell, list) else [cell]
    return [part for line in lines for part in wrapper.wrap(printable(line))]
