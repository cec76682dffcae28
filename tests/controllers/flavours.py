"""Each plugin's scenarios run twice: on the upstream project's CRDs, and on our generated ones."""

import contextlib

from ctrlpy.sandbox import Sandbox
from tests.discovery import wait_for_crds
from tests.upstream import upstream

FLAVOURS = ("generated", "upstream")


@contextlib.contextmanager
def flavoured_sandbox(flavour, *upstream_crds, **options):
    """A sandbox of its own. An `Operator` installs the generated CRDs where none is there yet."""
    paths = [upstream(path) for path in upstream_crds] if flavour != "generated" else []
    with Sandbox(audit=True, **options) as sandbox:
        if paths:
            sandbox.kubectl("create", *(f"--filename={path}" for path in paths))
            wait_for_crds(sandbox)
        yield sandbox
