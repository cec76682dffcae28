"""The settings of an operator or a plugin, from which its flags are made."""

import inspect

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypeVar

from ctrlpy.controller.declaration import SetupError


class Options(BaseModel):
    """The settings of an operator or a plugin.

    Each field, with its docstring, becomes a flag: `--<field>`, or a plugin's `--<plugin>-<field>`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


# Set only now, or pydantic would search the source for the docstrings of a class without fields.
Options.model_config["use_attribute_docstrings"] = True


class Flag:
    """As `Annotated` metadata of an option: its flag's whole name, such as `--dry-mode`."""

    def __init__(self, name: str, /) -> None:
        if not name.startswith("--"):
            raise ValueError(f"a flag starts with two dashes: write --{name.lstrip('-')}")
        self.name = name


OptionsT = TypeVar("OptionsT", bound=Options, default=Options)


def class_of(options: Options | type[Options]) -> type[Options]:
    """Raises `SetupError` for anything but an `Options` class or an instance of one."""
    found = options if isinstance(options, type) else type(options)
    if not issubclass(found, Options):
        raise SetupError(
            f"options takes a subclass of ctrlpy.Options, or an instance, not {found.__name__}"
        )
    return found


def hand_over(options: Options, part: object) -> None:
    """Set `part.options`, unless the part uses that name for something of another class."""
    if type(inspect.getattr_static(part, "options", options)) is type(options):
        vars(part)["options"] = options
