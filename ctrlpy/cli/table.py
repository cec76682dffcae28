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
    rows = [(s.controller, s.kind, str(s.key or "-"), s.summary) for s in states]
    return format_table(("CONTROLLER", "KIND", "OBJECT", "STATE"), rows)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
