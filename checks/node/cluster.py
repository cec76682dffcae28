"""Starts the servers inside the rig, in order, and waits until they make a cluster."""

import json
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from checks.node import images
from checks.node.commands import RigError, last_lines, run, succeeds, wait_until
from checks.node.rig import NODE_NAME, Rig
from checks.node.settings import SERVERS

_VOLUMES = 200
"""Each serves one claim, and is not used again."""


class Cluster:
    """The servers of one rig. They are never stopped: they end with the rig's first process."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._servers: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        """Return once a Pod could run, as far as the network plugin allows."""
        self._start("containerd", "etcd", "kube-apiserver")
        self._wait("containerd", lambda: succeeds("ctr", "version"))
        with ThreadPoolExecutor(1) as thread:
            loading = thread.map(images.load, self._rig.tools.images.values())
            self._wait("the API server", lambda: succeeds("kubectl", "get", "--raw=/readyz"))
            self._start(*(name for name in SERVERS if name not in self._servers))
            self._add_volumes()
            list(loading)
        account = ("kubectl", "get", "serviceaccount/default")
        self._wait("the controller manager", lambda: succeeds(*account))
        self._wait("kube-proxy", lambda: succeeds("nft", "list", "table", "ip", "kube-proxy"))
        node = f"node/{NODE_NAME}"
        self._wait("the kubelet", lambda: succeeds("kubectl", "get", node))
        if any((self._rig.state / "cni").iterdir()):
            ready = ("kubectl", "wait", "--for=condition=Ready", "--timeout=2s", node)
            self._wait("the node to be Ready", lambda: succeeds(*ready))

    def _start(self, *names: str) -> None:
        for name in names:
            with (self._rig.logs / f"{name}.log").open("w") as log:
                self._servers[name] = subprocess.Popen(
                    [name, *SERVERS[name]],
                    cwd=self._rig.state,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            for name, server in self._servers.items():
                if server.poll() is not None:
                    log = (self._rig.logs / f"{name}.log").read_text(errors="replace")
                    raise RigError(f"{last_lines(log)}\n{name} ended with {server.returncode}")
            return condition()

        wait_until(holds, what)

    def _add_volumes(self) -> None:
        """Make a default StorageClass whose volumes are folders that any user can write to."""
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        objects: list[object] = [
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": "local", "annotations": default},
                "provisioner": "kubernetes.io/no-provisioner",
            }
        ]
        for number in range(_VOLUMES):
            folder = self._rig.state / "volumes" / f"local-{number}"
            folder.mkdir(parents=True)
            folder.chmod(0o777)
            spec = {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "100Gi"},
                "hostPath": {"path": str(folder)},
                "storageClassName": "local",
            }
            volume = {"kind": "PersistentVolume", "metadata": {"name": folder.name}, "spec": spec}
            objects.append({"apiVersion": "v1", **volume})
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        run("kubectl", "create", "--validate=false", "--filename=-", input=listed)
