"""The cache of what is downloaded and built, which all checkouts and rigs of a user share."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from checks.node.commands import locked


def ctrlpy_cache() -> Path:
    """The folder that the sandbox uses too."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "ctrlpy"
    return Path(os.environ.get("CTRLPY_CACHE_DIR") or default).expanduser().resolve()


def digest(*inputs: object) -> str:
    """A short name for values whose `repr` is the same in every run."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def cached(name: str, inputs: object, fill: Callable[[Path], object]) -> Path:
    """The folder that `fill` makes from `inputs`. It is filled once, and never changed.

    Other inputs get another folder, so checkouts that disagree do not disturb each other.
    """
    folder = ctrlpy_cache() / "node" / f"{name}-{digest(inputs)}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f"{folder.name}.lock")):
        if not complete.exists():
            print(f"Preparing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
