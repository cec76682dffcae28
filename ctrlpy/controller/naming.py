"""The default name of a reconciler or webhook. It is stored in clusters, so it must not change."""

import re
from collections.abc import Iterable

_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")


def give_name(cls: type, *, suffix: str) -> None:
    """Set `name` to the one that the class or an ancestor chose, else to one made from its own.

    A subclass keeps a chosen name, and with it what was stored under that name.
    """
    named = (vars(base) for base in cls.__mro__ if "name" in vars(base))
    if chosen := next((each for each in named if "_named_by_default" not in each), None):
        setattr(cls, "name", chosen["name"])  # noqa: B010
    else:
        stem = cls.__name__.strip("_").removesuffix(suffix) or cls.__name__
        setattr(cls, "name", _WORD_BOUNDARY.sub("-", stem).lower())  # noqa: B010
        setattr(cls, "_named_by_default", True)  # noqa: B010


def keep_inherited(cls: type, names: Iterable[str]) -> None:
    """Let a mixin's own attribute win over a default of ours that a later release has added."""
    for name in names:
        holders = [base for base in cls.__mro__ if name in vars(base)]
        theirs = [base for base in holders if not base.__module__.startswith("ctrlpy.")]
        if theirs and theirs[0] is not holders[0]:
            setattr(cls, name, vars(theirs[0])[name])
