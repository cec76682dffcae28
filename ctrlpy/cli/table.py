"""Tables for a terminal."""

from collections.abc import Sequence

from ctrlpy.manager import ObjectState


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    # Cells hold text from objects, which must not move the cursor or break a row.
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_report(states: Sequence[ObjectState]) -> str:
    if not states:
        return "Settled, with no objects to reconcile."
    header = ("CLUSTER", "CONTROLLER", "KIND", "OBJECT", "STATE")
    rows = [
        (s.cluster or "(home)", s.controller or "-", s.kind or "-", str(s.key or "-"), s.summary)
        for s in states
    ]
    first = 0 if any(state.cluster for state in states) else 1
    return format_table(header[first:], [row[first:] for row in rows])


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
