"""Waiting for CRDs in a fixture that has no event loop."""

import contextlib
import json
import time

from ctrlpy.sandbox import SandboxError


def wait_for_crds(sandbox, *names):
    """Default: all. `kubectl wait` fails on a CRD so new that its conditions are still null."""
    listed = json.loads(sandbox.kubectl("get", "crds", *names, "-ojson"))
    missing = {crd["metadata"]["name"] for crd in listed.get("items", [listed])}
    deadline = time.monotonic() + 120
    while missing:
        assert time.monotonic() < deadline, f"not served: {missing}"
        with contextlib.suppress(SandboxError):
            missing -= set(sandbox.kubectl("api-resources", "-oname").split())
