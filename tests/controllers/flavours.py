"""Each plugin's scenarios run on our generated CRDs, and in `nox -s peers` on upstream's too.

CRD_FLAVOURS chooses among `generated`, `upstream` and `current`, which are upstream's newest.
"""

import contextlib
import os

from ctrlpy.sandbox import Sandbox
from tests.discovery import wait_for_crds
from tests.upstream import upstream

FLAVOURS = tuple(os.environ.get("CRD_FLAVOURS", "generated").split(","))


@contextlib.contextmanager
def flavoured_sandbox(flavour, *upstream_crds, **options):
    """A sandbox of its own. An `Operator` installs the generated CRDs where none is there yet."""
    paths = [upstream(path) for path in upstream_crds] if flavour != "generated" else []
    if flavour == "current":
        newer = [path.with_name(f"{path.name}-current") for path in paths]
        paths = [new if new.is_dir() else old for old, new in zip(paths, newer, strict=True)]
    with Sandbox(audit=True, **options) as sandbox:
        if paths:
            sandbox.kubectl("create", *(f"--filename={path}" for path in paths))
            wait_for_crds(sandbox)
        yield sandbox
