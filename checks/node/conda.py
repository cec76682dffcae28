"""A program that installs packages from conda-forge: `conda.py FOLDER SPEC...`.

They go to FOLDER/prefix. It is a process of its own because rattler's threads can outlive a call.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler


async def install(folder: Path, specs: list[str]) -> None:
    downloads = folder / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder / "prefix", cache_dir=downloads, show_progress=False)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # A normal exit would finalise the interpreter under rattler's running threads.
    os._exit(0)
