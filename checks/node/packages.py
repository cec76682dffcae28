"""Fetches packages into the cache. Nothing else in the rig uses the network."""

import os
import shutil
import sys
from pathlib import Path

from checks.node.cache import cached
from checks.node.commands import run

_HERE = Path(__file__).parent


def debian(*names: str) -> Path:
    """A folder with each of these packages unpacked in a folder of its name."""

    def fill(folder: Path) -> None:
        # apt gets lists of its own and no hooks, so that the host's state stays as it is.
        apt = folder / "apt"
        (apt / "lists/partial").mkdir(parents=True)
        (apt / "apt.conf").write_text(
            f'Dir::State::Lists "{apt}/lists";\nDir::Cache "{apt}";\n'
            "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
            "#clear APT::Update::Post-Invoke-Success;\n"
        )
        run("apt-get", "-c", apt / "apt.conf", "update")
        run("apt-get", "-c", apt / "apt.conf", "download", *names, cwd=apt)
        for package in apt.glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder / package.name.partition("_")[0])
        shutil.rmtree(apt)

    return cached("debian", names, fill)


def conda(name: str, *specs: str) -> Path:
    """A prefix with these packages of conda-forge and what they depend on."""

    def fill(folder: Path) -> None:
        run(sys.executable, "-P", _HERE / "conda.py", folder, *specs)

    return cached(name, specs, fill) / "prefix"


def go_programs() -> Path:
    """A folder with the programs whose source is in `go/`, linked statically."""
    source = _HERE / "go"

    def fill(folder: Path) -> None:
        build = ("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w")
        static = {**os.environ, "CGO_ENABLED": "0"}
        run("nice", *build, "-o", f"{folder}/", "./...", cwd=source, env=static)

    return cached("go", [p.read_bytes() for p in sorted(source.rglob("*")) if p.is_file()], fill)


def wheels(python: Path, requirements: list[str]) -> Path:
    """A folder with all that the Python of the prefix `python` needs to install `requirements`."""

    def fill(folder: Path) -> None:
        download = ("-m", "pip", "download", "--no-cache-dir", "--only-binary=:all:")
        run(python / "bin/python", "-I", *download, "--dest", folder, *requirements)

    return cached("wheels", (python, requirements), fill)
