"""The plan of a dry run, as a diff to read."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ctrlpy.cli.table import printable
from ctrlpy.client.dryrun import HIDDEN, PlannedWrite

_SIGNS = {"create": "+", "change": "~", "delete": "-", "call": "!"}
_MOST_NEW_FIELDS = 12
_WIDEST_VALUE = 70


def format_plan(writes: Sequence[PlannedWrite]) -> str:
    if not writes:
        return "Dry run: the first pass would change nothing."

    def author(write: PlannedWrite) -> str:
        return f"{write.controller}, for {write.trigger}" if write.controller else "At the start"

    lines = []
    for name, group in itertools.groupby(sorted(writes, key=author), key=author):
        lines += [f"{printable(name)}:", *(line for each in group for line in _lines(each)), ""]
    unverified = sum(bool(write.unverified) for write in writes)
    tally = f"{len(writes)} write{'s' * (len(writes) != 1)}, {unverified} unverified"
    return "\n".join([*lines, f"Dry run of the first pass: {tally}. Nothing was stored."])


def _lines(write: PlannedWrite) -> Iterator[str]:
    doubt = f" (unverified: {write.unverified})" if write.unverified else ""
    yield printable(f"  {_SIGNS[write.action]} {write.action} {write.kind} {write.key}{doubt}")
    shown = write.fields[:_MOST_NEW_FIELDS] if write.action == "create" else write.fields
    for path, old, new in shown:
        if old is None or new is None:
            sign, value = ("+", new) if old is None else ("-", old)
            yield printable(f"      {sign} {path}: {_cut(_text(value), 0)}")
        else:
            yield printable(f"      ~ {path}: {_contrast(_text(old), _text(new))}")
    if more := len(write.fields) - len(shown):
        yield f"      + and {more} more fields"


def _text(value: Any) -> str:
    return HIDDEN if value is HIDDEN else json.dumps(value, ensure_ascii=False)


def _contrast(old: str, new: str) -> str:
    """Long values are shown from just before their first difference."""
    alike = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new)))  # noqa: B905
    start = max(alike - 20, 0) if max(len(old), len(new)) > _WIDEST_VALUE else 0
    return f"{_cut(old, start)} -> {_cut(new, start)}"


def _cut(text: str, start: int) -> str:
    end = start + _WIDEST_VALUE
    return "…" * bool(start) + text[start:end] + "…" * (len(text) > end)
