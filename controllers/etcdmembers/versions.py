"""Which image may follow which. etcd can only go from one minor version to the next."""

import re
from collections.abc import Collection

from ctrlpy import TerminalError

_MINOR = re.compile(r"[^@]*:v?3\.(\d+)[\w.-]*(@.*)?")


def check(image: str, running: Collection[str]) -> None:
    """Raises `TerminalError` if the tags show that the members' data does not suit `image`."""
    wanted = _minor(image)
    for other in sorted(running):
        current = _minor(other)
        if wanted is None or current is None or wanted in (current, current + 1):
            continue
        fault = "go back" if wanted < current else "skip a minor version"
        raise TerminalError(
            f"the image {image} is refused: members have run {other}, and etcd cannot {fault}; "
            f"use 3.{current} or 3.{current + 1}"
        )


def _minor(image: str) -> int | None:
    found = _MINOR.fullmatch(image)
    return int(found[1]) if found else None
