"""Builds the real programs that the plugins run beside in `nox -s peers`. See CONTRIBUTING.md.

Each peer is a folder here with a go.mod, whose `tool` line names the program.
"""

import os
import shutil
from pathlib import Path

from checks.node.cache import cached
from checks.node.commands import run

_HERE = Path(__file__).parent
# A peer need not be fast, and without optimisation it builds much sooner.
_FLAGS = ("-trimpath", "-buildvcs=false", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w")


def names() -> list[str]:
    """The names of all peers."""
    return sorted(module.parent.name for module in _HERE.glob("*/go.mod"))


def program(peer: str) -> Path:
    """The peer's statically linked program. It is built if the cache lacks it."""
    source = _HERE / peer

    def fill(folder: Path) -> None:
        static = {**os.environ, "CGO_ENABLED": "0"}
        run("nice", "go", "build", *_FLAGS, "-o", folder / peer, "tool", cwd=source, env=static)

    return cached(f"peer-{peer}", (_FLAGS, _pins(peer)), fill) / peer


def files(peer: str) -> Path:
    """A copy of the folder of the peer's main package, where some keep their manifests."""

    def fill(folder: Path) -> None:
        package = run("go", "list", "-f", "{{.Dir}}", "tool", cwd=_HERE / peer).splitlines()[-1]
        # Go's own copy is read-only, and the cache must stay easy to delete.
        for path in filter(Path.is_file, Path(package).rglob("*")):
            copy = folder / path.relative_to(package)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

    return cached(f"peer-files-{peer}", _pins(peer), fill)


def _pins(peer: str) -> list[bytes]:
    return [(_HERE / peer / name).read_bytes() for name in ("go.mod", "go.sum")]
