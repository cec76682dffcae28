"""The flags that come from the options of a plugin, or of the operator itself."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from pydantic import Field, Secret, SecretBytes, SecretStr, ValidationError, create_model
from pydantic.fields import FieldInfo

from ctrlpy.cli.flags import comma_list, option
from ctrlpy.manager import Flag, Options, Plugin
from ctrlpy.manager.manager import given_options, options_type, set_options
from ctrlpy.manager.options import class_of
from ctrlpy.model import Duration


class OptionFlag(click.Option):
    """The flag of one field of an `Options` class, with what `ctrlpy generate` must know of it."""

    def __init__(
        self,
        names: Sequence[str],
        *,
        plugin: str | None,
        annotation: Any,
        needed: bool,
        **rest: Any,
    ) -> None:
        super().__init__(names, **rest)
        self.plugin = plugin
        self.annotation = annotation
        self.needed = needed
        """True if the operator cannot start without it."""
        self.secret = _holds_secret(annotation)
        self.variable: str = rest["envvar"]


@dataclass(frozen=True)
class StandIn:
    """In place of a flag's text, a value that its option takes unchecked."""

    value: object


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
        if not (field.is_required() or _holds_secret(field.annotation)) and shown not in (None, ""):
            help += f" Default: {str(shown).lower() if isinstance(shown, bool) else shown}."
        types, key = (field.annotation, *get_args(field.annotation)), _key(flag)
        needed = field.is_required() and preset is None
        facts: dict[str, Any] = {"key": key, "cls": OptionFlag}
        facts |= {"plugin": plugin, "annotation": field.annotation, "needed": needed}
        if get_origin(field.annotation) in (list, tuple, set, frozenset, Sequence):
            yield option(flag, help, metavar="LIST", multiple=True, callback=comma_list, **facts)
        elif bool in types:
            yield option(f"{flag}/--no-{flag[2:]}", help, default=None, **facts)
        elif Duration in types or timedelta in types:
            yield option(flag, help, metavar="DURATION", **facts)
        else:
            metavar = "PATH" if Path in types else "N" if int in types or float in types else "TEXT"
            yield option(flag, help, metavar=metavar, **facts)


def _read(
    model: type[Options], options: Options | None, plugin: str | None, values: Mapping[str, Any]
) -> Options:
    flags = {name: flag for name, flag, _ in _fields(model, plugin)}
    given = {n: values[_key(f)] for n, f in flags.items() if values[_key(f)] not in (None, [])}
    preset = {} if options is None else options.model_dump(exclude_unset=True)
    try:
        return _validate(*_with_stand_ins(model, preset | given))
    except ValidationError as error:
        whole = plugin or model.__name__
        faults = [
            f"{flags[str(fault['loc'][0])] if fault['loc'] else whole}: {fault['msg']}"
            for fault in error.errors()
        ]
        raise click.UsageError("; ".join(faults).replace("Value error, ", "")) from None


def _with_stand_ins(
    model: type[Options], values: dict[str, Any]
) -> tuple[type[Options], dict[str, Any]]:
    """A model that has the stand-ins as its defaults, and the values that are left to check."""
    stand_ins: dict[str, Any] = {
        name: (Any, Field(default_factory=functools.partial(getattr, value, "value")))
        for name, value in values.items()
        if isinstance(value, StandIn)
    }
    if stand_ins:
        model = create_model(model.__name__, __base__=model, **stand_ins)
    return model, {k: v for k, v in values.items() if k not in stand_ins}


def _holds_secret(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, Secret | SecretStr | SecretBytes):
        return True
    # A `type` alias has a value, and a NewType has a supertype.
    inner = (getattr(annotation, name, None) for name in ("__value__", "__supertype__"))
    return any(map(_holds_secret, (*get_args(annotation), *filter(None, inner))))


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
