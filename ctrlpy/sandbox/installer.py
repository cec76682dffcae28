"""A program that installs one Kubernetes version: `installer.py VERSION STAGING`.

It runs in its own process, so that rattler's threads and memory never enter an operator.
"""

import asyncio
import os
import sys
from pathlib import Path


async def install(version: str, staging: Path) -> None:
    import rattler
    from rattler.exceptions import SolverError

    wanted = f"{version}.*" if version.count(".") == 1 else f"=={version}"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"kubernetes-server {wanted}", f"kubernetes-client {wanted}", "etcd"],
            gateway=rattler.Gateway(cache_dir=staging / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    except SolverError:
        raise LookupError(
            "conda-forge has no such version for this platform; choose another"
        ) from None
    megabytes = sum(record.size or 0 for record in records) // 1_000_000
    print(f"Downloading {len(records)} packages ({megabytes} MB)", file=sys.stderr)
    await rattler.install(
        records,
        target_prefix=staging / "prefix",
        cache_dir=staging / "packages",
        show_progress=sys.stderr.isatty(),
    )


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    except KeyboardInterrupt:
        os._exit(130)
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    # A normal exit would finalise the interpreter under rattler's running threads.
    os._exit(0)
