"""Runs Gardener's resource manager against a sandbox, on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

from checks import peers
from checks.node.commands import last_lines


@contextlib.contextmanager
def resource_manager(sandbox, folder, resource_class):
    """It deploys into the sandbox in which it finds the ManagedResources of this class."""
    program = peers.program("gardener")
    folder.mkdir()
    # It serves no webhook here, but does not start without some certificate.
    shutil.copy(sandbox.ca_cert, folder / "tls.crt")
    shutil.copy(sandbox.ca_key, folder / "tls.key")
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        webhooks, health, metrics = (
            {"bindAddress": "127.0.0.1", "port": each.getsockname()[1]} for each in free
        )
    config = {
        "apiVersion": "resourcemanager.config.gardener.cloud/v1alpha1",
        "kind": "ResourceManagerConfiguration",
        "leaderElection": {"leaderElect": False},
        "server": {
            "webhooks": webhooks | {"tls": {"serverCertDir": str(folder)}},
            "healthProbes": health,
            "metrics": metrics,
        },
        "controllers": {"resourceClass": resource_class},
    }
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [program, f"--config={folder / 'config.json'}"],
            env=os.environ | {"KUBECONFIG": str(sandbox.kubeconfig)},
            stdout=log,
            stderr=log,
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()
        print(
            f"The resource manager for {resource_class}:", last_lines((folder / "log").read_text())
        )
