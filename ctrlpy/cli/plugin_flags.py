"""The flags that come from the options of a plugin, or of the operator itself."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ctrlpy.cli.flags import comma_list, option
from ctrlpy.manager import Flag, Options, Plugin
from ctrlpy.manager.manager import given_options, options_type, set_options
from ctrlpy.manager.options import class_of
from ctrlpy.model import Duration


def plugin_options(plugin: Plugin[Any]) -> Iterator[click.Option]:
    return _flags(options_type(plugin), given_options(plugin), plugin.name)


def operator_options(options: Options | type[Options]) -> Iterator[click.Option]:
    return _flags(class_of(options), options if isinstance(options, Options) else None, None)


def configure(plugin: Plugin[Any], values: Mapping[str, Any]) -> None:
    """Lay the flags that were given over the plugin's options."""
    set_options(plugin, _read(options_type(plugin), given_options(plugin), plugin.name, values))


def chosen_options(options: Options | type[Options], values: Mapping[str, Any]) -> Options:
    """The operator's own options, with the flags that were given laid over them."""
    return _read(class_of(options), options if isinstance(options, Options) else None, None, values)


def _flags(
    model: type[Options], preset: Options | None, plugin: str | None
) -> Iterator[click.Option]:
    """Their values stay text, and None if not given: pydantic converts, checks and defaults."""
    for name, flag, field in _fields(model, plugin):
        default = field.get_default(call_default_factory=True)
        if preset is not None:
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
        elif Duration in types or timedelta in types:
            yield option(flag, help, key=key, metavar="DURATION")
        else:
            metavar = "PATH" if Path in types else "N" if int in types or float in types else "TEXT"
            yield option(flag, help, key=key, metavar=metavar)


def _read(
    model: type[Options], options: Options | None, plugin: str | None, values: Mapping[str, Any]
) -> Options:
    flags = {name: flag for name, flag, _ in _fields(model, plugin)}
    given = {n: values[_key(f)] for n, f in flags.items() if values[_key(f)] not in (None, [])}
    preset = {} if options is None else options.model_dump(exclude_unset=True)
    try:
        return _validate(model, preset | given)
    except ValidationError as error:
        whole = plugin or model.__name__
        faults = [
            f"{flags[str(fault['loc'][0])] if fault['loc'] else whole}: {fault['msg']}"
            for fault in error.errors()
        ]
        raise click.UsageError("; ".join(faults).replace("Value error, ", "")) from None


def _validate(model: type[Options], values: dict[str, Any]) -> Options:
    """A plain `timedelta` also takes Go's spelling, but only for a text that pydantic refuses."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        refused = {f["loc"][0] for f in error.errors() if f["type"] == "time_delta_parsing"}
        if not refused:
            raise
    return model.model_validate(
        {name: _as_duration(value) if name in refused else value for name, value in values.items()}
    )


def _as_duration(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_duration(each) for each in value]
    with contextlib.suppress(TypeError, ValueError):
        return Duration(value)
    return value


def _fields(model: type[Options], plugin: str | None) -> Iterator[tuple[str, str, FieldInfo]]:
    prefix = "--" if plugin is None else f"--{plugin}-"
    for name, field in model.model_fields.items():
        chosen = next((mark.name for mark in field.metadata if isinstance(mark, Flag)), None)
        yield name, chosen or prefix + name.replace("_", "-"), field


def _key(flag: str) -> str:
    return "plugin_" + flag[2:].replace("-", "_").replace(".", "_").lower()
