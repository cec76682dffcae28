"""The options whose values reach the Pod otherwise than as its arguments, or only later."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
from pydantic import SecretBytes, SecretStr

from ctrlpy.cli.parsing import Command
from ctrlpy.cli.plugin_flags import OptionFlag, StandIn
from ctrlpy.codegen.installation import Setting


class _NotGiven:
    """The value of a required option that was left out. It can be passed on, but not used."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _refuse(self, *_args: object) -> NoReturn:
        raise _needed(self._key)

    __getattr__ = __bool__ = __str__ = __format__ = __iter__ = __len__ = __getitem__ = _refuse
    __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = _refuse


def setting_of(flag: OptionFlag, values: Mapping[str, Any]) -> Setting:
    """`values` are those of the parsed command line."""
    value = values[flag.name or ""]
    given = value not in (None, [])
    return Setting(
        key=flag.opts[0][2:],
        variable=flag.variable,
        help=flag.help or "",
        secret=flag.secret,
        # An operator that was given a secret must not start without it.
        required=flag.needed or (flag.secret and given),
        value=value if given and not flag.secret else None,
    )


def stand_in_for(flag: OptionFlag) -> StandIn:
    """Text is the only kind of value whose way into the manifests `require_unused` can trace."""
    key = flag.opts[0][2:]
    text = _trace(key)
    kinds: dict[object, object] = {
        str: text,
        Path: Path(text),
        SecretStr: SecretStr(text),
        SecretBytes: SecretBytes(text.encode()),
    }
    return StandIn(next((v for k, v in kinds.items() if flag.annotation is k), _NotGiven(key)))


def require_unused(settings: Sequence[Setting], output: str) -> None:
    for setting in settings:
        if _trace(setting.key) in output:
            raise _needed(setting.key)


def without(settings: Sequence[Setting], args: Sequence[str], command: Command) -> Iterator[str]:
    """The command line, less the flags of these options and their values."""
    dropped = {f"--{setting.key}" for setting in settings}
    remaining = iter(args)
    for arg in remaining:
        name, equals, _ = arg.partition("=")
        flag = command.option_named(name)
        words = [arg]
        if flag and not (flag.is_flag or equals):
            words.append(next(remaining, ""))
        if not (flag and flag.opts[0] in dropped):
            yield from words


def _trace(key: str) -> str:
    return f"ctrlpy-unset-{key}-value"


def _needed(key: str) -> click.UsageError:
    return click.UsageError(f"the operator's setup uses the value of --{key}, so give it here.")
