"""The sandbox: etcd, kube-apiserver and, on request, kube-controller-manager."""

import contextlib
import http.client
import json
import os
import secrets
import shlex
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self

from ctrlpy.sandbox import audit, flags
from ctrlpy.sandbox.audit import AuditLog, AuditRecord
from ctrlpy.sandbox.binaries import Binaries, find_binaries
from ctrlpy.sandbox.errors import SandboxError
from ctrlpy.sandbox.processes import Processes

_ETCD = "etcd"
_API_SERVER = "kube-apiserver"
_CONTROLLER_MANAGER = "kube-controller-manager"

_ADMIN_USER = "admin"
_OWN_USER = "system:sandbox"
_CONTROLLER_MANAGER_USER = "system:kube-controller-manager"


class Sandbox:
    """A throwaway control plane on loopback. Use it in a `with` block, or call start and stop.

    Every method blocks, and may be called from any thread.

    Args:
        kubernetes_version: Such as "1.34" or "1.34.3". Default: `CTRLPY_KUBERNETES_VERSION`,
            else 1.34.
        controller_manager: Also run the garbage collector and the workload controllers.
        audit: Record requests for `requests()`.
        api_server_args: Further flags for kube-apiserver.
    """

    def __init__(
        self,
        *,
        kubernetes_version: str | None = None,
        controller_manager: bool = False,
        audit: bool = False,
        api_server_args: Sequence[str] = (),
    ) -> None:
        if isinstance(api_server_args, str):
            raise TypeError(f"api_server_args takes a list of flags: write [{api_server_args!r}]")
        self._version = kubernetes_version
        self._controller_manager = controller_manager
        self._audit = audit
        self._api_server_args = (*(flags.AUDIT if audit else ()), *api_server_args)
        self._controller_manager_flags: Sequence[str] = flags.CONTROLLER_MANAGER
        self._running: Processes | None = None
        self._resources = contextlib.ExitStack()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once the API server is ready. A start that fails leaves nothing behind."""
        with self._lock:
            if self._running:
                raise SandboxError("the sandbox is already running")
            if os.name != "posix":
                raise SandboxError("the sandbox needs Linux or macOS; on Windows, use WSL")
            try:
                self._running = Processes()
                self._resources.callback(self._running.close)
                self._port = self._reserve_port()
                # etcd needs none of the files, and this thread may be running an event loop.
                with ThreadPoolExecutor(1) as thread:
                    written = thread.submit(self._write_files)
                    self._start_etcd()
                    written.result()
                self.start_api_server()
                self._let_everyone_finalize()
                if self._controller_manager:
                    self.start_controller_manager()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        """Kill the servers and remove the folder. Does nothing if they are not running."""
        with self._lock:
            self._running = None
            self._resources.close()

    @cached_property
    def binaries(self) -> Binaries:
        """The programs in use, installed on first use."""
        return find_binaries(self._version)

    @property
    def directory(self) -> Path:
        """The private folder with the data, the credentials and each server's log."""
        return self._processes.directory

    @property
    def url(self) -> str:
        """The API server's address, which stays the same when that is restarted."""
        self._require_running()
        return f"https://127.0.0.1:{self._port}"

    @property
    def token(self) -> str:
        """The bearer token of the user `admin`, who may do anything."""
        self._require_running()
        return self._tokens[_ADMIN_USER]

    @property
    def kubeconfig(self) -> Path:
        """A self-contained kubeconfig for `admin`."""
        return self.directory / "kubeconfig"

    @property
    def ca_cert(self) -> Path:
        """The authority that signed the server's certificate and is trusted for clients'."""
        return self.directory / "ca.crt"

    @property
    def ca_key(self) -> Path:
        """The key of `ca_cert`, for issuing client and serving certificates."""
        return self.directory / "ca.key"

    @property
    def kubectl_command(self) -> str:
        """A shell line that runs kubectl against the sandbox, once arguments are appended."""
        return shlex.join(self._kubectl())

    def kubectl(self, *args: str | Path, input: str | None = None) -> str:
        """Run kubectl as `admin` and return its output, or raise with its error output."""
        result = subprocess.run(
            [*self._kubectl(), *args],
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "KUBERC": "off"},
        )
        if result.returncode:
            command = shlex.join(str(arg) for arg in args)
            raise SandboxError(f"kubectl {command} failed: {result.stderr.strip()}")
        return result.stdout

    def create_namespace(self) -> str:
        """Create a namespace with a name of its own, and return the name."""
        name = f"test-{secrets.token_hex(5)}"
        try:
            status, answer = self._call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        except (OSError, http.client.HTTPException) as error:
            raise SandboxError(
                f"cannot create a namespace: {error}. Was the API server left stopped?"
            ) from error
        if status != 201:
            raise SandboxError(f"cannot create a namespace: {status} {answer}")
        return name

    def requests(self) -> list[AuditRecord]:
        """Every request answered so far, oldest first, except the control plane's own."""
        self._require_running()
        if not self._audit:
            raise SandboxError("requests are not recorded; use Sandbox(audit=True)")
        return self._audit_log.read()

    def start_api_server(self) -> None:
        """Start the API server again on the same port, and wait until it is ready."""
        self._require_running()
        command = [
            str(self.binaries.kube_apiserver),
            f"--secure-port={self._port}",
            *flags.API_SERVER,
            *self._api_server_args,
        ]
        with self._lock:
            self._processes.start(
                _API_SERVER,
                command,
                ready=lambda: (
                    self._serves("/readyz") and self._serves("/api/v1/namespaces/default")
                ),
            )

    def stop_api_server(self) -> None:
        """Kill the API server. Its data and its port are kept."""
        with self._lock:
            self._processes.stop(_API_SERVER, kill=True)

    def start_controller_manager(self, *extra_args: str) -> None:
        """Start kube-controller-manager, and wait until it works or stands for election.

        Args:
            extra_args: Further flags for it, such as `--leader-elect`.
        """
        program = self.binaries.kube_controller_manager
        if not program.exists():
            raise SandboxError(
                f"{program} does not exist. Add it, or unset KUBEBUILDER_ASSETS to have it "
                "installed."
            )
        with self._lock:
            log = self._processes.log(_CONTROLLER_MANAGER)
            offset = log.stat().st_size if log.exists() else 0

            def ready() -> bool:
                # It serves no port, and a candidate that is not leading writes nothing.
                text = log.read_bytes()[offset:].lower()
                return b"caches are synced" in text or b"attempting to acquire leader" in text

            command = [str(program), *self._controller_manager_flags, *extra_args]
            self._processes.start(_CONTROLLER_MANAGER, command, ready=ready)

    def stop_controller_manager(self, *, kill: bool = False) -> None:
        """End kube-controller-manager with SIGTERM, or with SIGKILL if `kill` is set."""
        with self._lock:
            self._processes.stop(_CONTROLLER_MANAGER, kill=kill)

    def backup(self) -> Path:
        """Copy etcd's data, for `restore`. The copy goes away with the sandbox."""
        with self._lock:
            backup = Path(tempfile.mkdtemp(prefix="backup-", dir=self.directory))
            # etcd may acknowledge a write before logging it, but logs it before the next read.
            self._serves("/api/v1/namespaces/default")
            with self._processes.frozen(_ETCD):
                shutil.copytree(
                    self.directory / flags.ETCD_DATA,
                    backup,
                    ignore=shutil.ignore_patterns("*.tmp"),
                    dirs_exist_ok=True,
                )
            return backup

    def restore(self, backup: Path) -> None:
        """Go back to a backup, resource versions included. A running API server is restarted."""
        if not (backup / "member").is_dir():
            raise SandboxError(f"{backup} is not a backup; pass what backup() returned")
        with self._lock:
            was_serving = self._processes.running(_API_SERVER)
            self.stop_api_server()
            self._processes.stop(_ETCD, kill=True)
            shutil.rmtree(self.directory / flags.ETCD_DATA)
            shutil.copytree(backup, self.directory / flags.ETCD_DATA)
            self._start_etcd()
            if was_serving:
                self.start_api_server()

    @property
    def _processes(self) -> Processes:
        return self._require_running()

    def _require_running(self) -> Processes:
        if self._running is None:
            raise SandboxError("the sandbox is not running; use it in a `with` block or start() it")
        return self._running

    def _reserve_port(self) -> int:
        # Bound but not listening, this socket refuses connections, yet keeps the port from being
        # handed to anyone else, also while the API server is down. The server shares it.
        holder = self._resources.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return int(holder.getsockname()[1])

    def _write_files(self) -> None:
        from ctrlpy.sandbox import credentials

        directory = self.directory
        credentials.write_keys(directory, service_address=flags.SERVICE_ADDRESS)
        self._tls = ssl.create_default_context(cafile=self.ca_cert)
        users = (_ADMIN_USER, _OWN_USER, _CONTROLLER_MANAGER_USER)
        self._tokens = {user: secrets.token_hex(24) for user in users}
        rows = (f"{token},{user},{user},system:masters\n" for user, token in self._tokens.items())
        credentials.write_private(directory / "tokens.csv", "".join(rows).encode())
        for path, user in (
            (self.kubeconfig, _ADMIN_USER),
            (directory / "controller-manager.kubeconfig", _CONTROLLER_MANAGER_USER),
        ):
            credentials.write_kubeconfig(
                path, url=self.url, ca_cert=self.ca_cert, token=self._tokens[user]
            )
        policy = audit.policy(
            ignored_users=["system:apiserver", _OWN_USER, _CONTROLLER_MANAGER_USER]
        )
        (directory / "audit-policy.json").write_text(policy)
        self._audit_log = AuditLog(directory / "audit.log")

    def _let_everyone_finalize(self) -> None:
        """Without this right, a new kind could own nothing for 30 s after it was installed."""
        group, head = "rbac.authorization.k8s.io", {"metadata": {"name": "sandbox:finalizers"}}
        rule = {"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}
        binding = {
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", **head["metadata"]},
            "subjects": [{"kind": "Group", "name": "system:authenticated"}],
        }
        for path, body in (("clusterroles", {"rules": [rule]}), ("clusterrolebindings", binding)):
            status, answer = self._call("POST", f"/apis/{group}/v1/{path}", {**head, **body})
            if status != 201:
                raise SandboxError(f"cannot grant the right over finalizers: {status} {answer}")

    def _start_etcd(self) -> None:
        address = self.directory / flags.ETCD_SOCKET
        address.unlink(missing_ok=True)
        self._processes.start(_ETCD, [str(self.binaries.etcd), *flags.ETCD], ready=address.exists)

    def _kubectl(self) -> list[str]:
        return [
            str(self.binaries.kubectl),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.directory / 'kubectl-cache'}",
        ]

    def _serves(self, path: str) -> bool:
        try:
            return self._call("GET", path)[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def _call(self, method: str, path: str, body: object = None) -> tuple[int, str]:
        self._require_running()
        headers = {
            "Authorization": f"Bearer {self._tokens[_OWN_USER]}",
            "Content-Type": "application/json",
        }
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self._port, context=self._tls, timeout=5 if method == "GET" else 60
        )
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")


def api_server_runs(sandbox: Sandbox) -> bool:
    return sandbox._processes.running(_API_SERVER)


def controller_manager_runs(sandbox: Sandbox) -> bool:
    return sandbox._processes.running(_CONTROLLER_MANAGER)


def leave_out_controller(sandbox: Sandbox, name: str) -> None:
    """For the controller manager's next start. The first mention of a name decides."""
    sandbox._controller_manager_flags = (f"--controllers=-{name}", *flags.CONTROLLER_MANAGER)
