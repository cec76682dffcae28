"""A plugin's settings, from which its flags are made."""

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypeVar


class Options(BaseModel):
    """A plugin's settings. Each field, with its docstring, becomes `--<plugin>-<field>`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )


class Flag:
    """As `Annotated` metadata of an option: its flag's whole name, such as `--dry-mode`."""

    def __init__(self, name: str, /) -> None:
        if not name.startswith("--"):
            raise ValueError(f"a flag starts with two dashes: write --{name.lstrip('-')}")
        self.name = name


OptionsT = TypeVar("OptionsT", bound=Options, default=Options)
