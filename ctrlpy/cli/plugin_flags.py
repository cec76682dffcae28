"""The flags that come from a plugin's options."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ctrlpy.cli.flags import comma_list, option
from ctrlpy.manager import Flag, Plugin
from ctrlpy.manager.manager import given_options, options_type, set_options


def plugin_options(plugin: Plugin[Any]) -> Iterator[click.Option]:
    """Their values stay text, and None if not given: pydantic converts, checks and defaults."""
    for name, flag, field in _fields(plugin):
        default = field.get_default(call_default_factory=True)
        if (preset := given_options(plugin)) is not None:
            default = getattr(preset, name)
        shown = ",".join(map(str, default)) if isinstance(default, list | tuple) else default
        help = " ".join((field.description or "").split())
        if not field.is_required() and shown not in (None, ""):
            help += f" Default: {str(shown).lower() if isinstance(shown, bool) else shown}."
        types, key = (field.annotation, *get_args(field.annotation)), _key(flag)
        if get_origin(field.annotation) in (list, tuple, set, frozenset, Sequence):
            yield option(flag, help, key=key, metavar="LIST", multiple=True, callback=comma_list)
        elif bool in types:
            yield option(f"{flag}/--no-{flag[2:]}", help, key=key, default=None)
        else:
            metavar = "PATH" if Path in types else "N" if int in types or float in types else "TEXT"
            yield option(flag, help, key=key, metavar=metavar)


def configure(plugin: Plugin[Any], values: Mapping[str, Any]) -> None:
    """Lay the flags that were given over the plugin's options."""
    flags = {name: flag for name, flag, _ in _fields(plugin)}
    given = {n: values[_key(f)] for n, f in flags.items() if values[_key(f)] not in (None, [])}
    options = given_options(plugin)
    preset = {} if options is None else options.model_dump(exclude_unset=True)
    try:
        set_options(plugin, options_type(plugin).model_validate(preset | given))
    except ValidationError as error:
        faults = [
            f"{flags[str(fault['loc'][0])] if fault['loc'] else plugin.name}: {fault['msg']}"
            for fault in error.errors()
        ]
        raise click.UsageError("; ".join(faults).replace("Value error, ", "")) from None


def _fields(plugin: Plugin[Any]) -> Iterator[tuple[str, str, FieldInfo]]:
    for name, field in options_type(plugin).model_fields.items():
        chosen = next((mark.name for mark in field.metadata if isinstance(mark, Flag)), None)
        yield name, chosen or f"--{plugin.name}-{name.replace('_', '-')}", field


def _key(flag: str) -> str:
    return "plugin_" + flag[2:].replace("-", "_").replace(".", "_").lower()
