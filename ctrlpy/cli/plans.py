"""The plan of a dry run, as a diff to read."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ctrlpy.cli.table import printable
from ctrlpy.client.plan import HIDDEN, PlannedWrite
from ctrlpy.model import Request

_SIGNS = {"create": "+", "change": "~", "delete": "-", "call": "!"}
_MOST_NEW_FIELDS = 12
_WIDEST_VALUE = 70


def format_plan(writes: Sequence[PlannedWrite]) -> str:
    if not writes:
        return "Dry run: the first pass would change nothing."

    def author(write: PlannedWrite) -> str:
        return f"{write.controller}, for {write.trigger}" if write.controller else "At the start"

    lines = []
    ordered = sorted(writes, key=lambda write: (write.controller, write.trigger, write.cluster))
    for name, group in itertools.groupby(ordered, key=author):
        lines += [f"{printable(name)}:", *(ln for each in _net(group) for ln in _lines(each)), ""]
    unverified = sum(bool(write.unverified) for write in writes)
    tally = f"{len(writes)} write{'s' * (len(writes) != 1)}, {unverified} unverified"
    return "\n".join([*lines, f"Dry run of the first pass: {tally}. Nothing was stored."])


def _net(writes: Iterable[PlannedWrite]) -> list[PlannedWrite]:
    """The changes that one pass makes to one object, as one change."""
    net: list[PlannedWrite] = []
    open_at: dict[tuple[str, str, str, Request], int] = {}
    for write in writes:
        subject = write.cluster, write.server, write.kind, write.key
        at = open_at.pop(subject, None)
        if write.action != "change" or at is None or net[at].unverified != write.unverified:
            at = len(net)
            net.append(write)
        else:
            fields = {path: (old, new) for path, old, new in net[at].fields}
            for path, old, new in write.fields:
                fields[path] = fields.get(path, (old,))[0], new
            left = (
                (p, old, new) for p, (old, new) in fields.items() if old != new or old is HIDDEN
            )
            net[at] = replace(net[at], fields=tuple(left))
        if write.action == "change":
            open_at[subject] = at
    return net


def _lines(write: PlannedWrite) -> Iterator[str]:
    doubt = f" (unverified: {write.unverified})" if write.unverified else ""
    place = f" in {write.cluster}" if write.cluster else write.server and f" at {write.server}"
    subject = f"{write.kind} {write.key}{place}"
    yield printable(f"  {_SIGNS[write.action]} {write.action} {subject}{doubt}")
    paths = [path for path, _, _ in write.fields]
    fields = [field for field in write.fields if not _is_implied(field[0], paths)]
    if write.action == "create":
        # Only the first few are shown, and labels and owners say the least.
        fields.sort(key=lambda field: field[0].startswith("metadata."))
    shown = fields[:_MOST_NEW_FIELDS] if write.action == "create" else fields
    for path, old, new in shown:
        if old is None or new is None:
            sign, value = ("+", new) if old is None else ("-", old)
            yield printable(f"      {sign} {path}: {_cut(_text(value), 0)}")
        else:
            yield printable(f"      ~ {path}: {_contrast(_text(old), _text(new))}")
    if more := len(fields) - len(shown):
        yield f"      + and {more} more fields"


def _is_implied(path: str, paths: Sequence[str]) -> bool:
    """`ports[name=web].name` says nothing that `ports[name=web].port` does not."""
    item, _, key = path.rpartition(".")
    return bool(re.search(rf"\[{re.escape(key)}=[^]]*]$", item)) and any(
        other != path and other.startswith(item) for other in paths
    )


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
