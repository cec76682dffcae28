"""Finds the control plane's programs, and installs them on first use."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ctrlpy.sandbox.errors import SandboxError

DEFAULT_VERSION = "1.34"


@dataclass(frozen=True, kw_only=True)
class Binaries:
    """The paths of the programs that a sandbox runs."""

    etcd: Path
    """The store."""
    kube_apiserver: Path
    """The API server."""
    kube_controller_manager: Path
    """It may not exist, if the programs come from `KUBEBUILDER_ASSETS`."""
    kubectl: Path
    """The command line client."""


def find_binaries(version: str | None) -> Binaries:
    """Take the programs from `KUBEBUILDER_ASSETS` or the cache, filling the cache if need be."""
    version = version or os.environ.get("CTRLPY_KUBERNETES_VERSION")
    if version:
        if not re.fullmatch(r"v?\d+\.\d+(\.\d+)?", version):
            raise SandboxError(f"{version!r} is not a Kubernetes version; write 1.34 or 1.34.3")
        version = version.removeprefix("v")
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        return _from_assets(Path(assets).absolute(), version)
    version = version or DEFAULT_VERSION
    prefix = _cache_directory() / f"kubernetes-{version}"
    if _missing(_in_folder(prefix / "bin")):
        try:
            _install(version, prefix)
        except OSError as error:
            raise SandboxError(
                f"cannot install Kubernetes {version} in {prefix.parent}: {error}. "
                "Set CTRLPY_CACHE_DIR to a folder that you can write to."
            ) from error
    return _in_folder(prefix / "bin")


def _in_folder(folder: Path) -> Binaries:
    return Binaries(
        etcd=folder / "etcd",
        kube_apiserver=folder / "kube-apiserver",
        kube_controller_manager=folder / "kube-controller-manager",
        kubectl=folder / "kubectl",
    )


def _missing(binaries: Binaries) -> list[str]:
    # envtest's bundles have no controller manager, so it is looked for only when started.
    needed = (binaries.etcd, binaries.kube_apiserver, binaries.kubectl)
    return [path.name for path in needed if not os.access(path, os.X_OK)]


def _from_assets(folder: Path, version: str | None) -> Binaries:
    binaries = _in_folder(folder)
    if missing := _missing(binaries):
        raise SandboxError(
            f"KUBEBUILDER_ASSETS names {folder}, which has no executable {', '.join(missing)}. "
            "Correct the variable, or unset it to have the programs installed."
        )
    if version:
        command = [str(binaries.kube_apiserver), "--version"]
        found = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if not re.search(rf"v{re.escape(version)}\b", found):
            raise SandboxError(
                f"Kubernetes {version} was asked for, but KUBEBUILDER_ASSETS holds {found!r}. "
                "Unset the variable to have that version installed."
            )
    return binaries


def _cache_directory() -> Path:
    if chosen := os.environ.get("CTRLPY_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ctrlpy"


def _install(version: str, prefix: Path) -> None:
    import fcntl  # Absent on Windows, where the rest of ctrlpy must still import.

    if importlib.util.find_spec("rattler") is None:
        raise SandboxError(
            f"Kubernetes {version} is not installed yet. Install ctrlpy with its sandbox extra "
            "(ctrlpy[sandbox]), or set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver "
            "and kubectl."
        )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    staging = prefix.with_name("staging")
    with prefix.with_name("install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _missing(_in_folder(prefix / "bin")):
            return
        print(f"Installing Kubernetes {version} from conda-forge in {prefix}", file=sys.stderr)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            # The installer shares the lock, so it holds even if this process is killed.
            installer = subprocess.run(
                [sys.executable, "-P", Path(__file__).with_name("installer.py"), version, staging],
                stdout=subprocess.PIPE,
                text=True,
                pass_fds=[lock.fileno()],
            )
            if installer.returncode:
                reason = installer.stdout.strip() or f"exit status {installer.returncode}"
                raise SandboxError(
                    f"cannot install Kubernetes {version}: {reason}. To use programs of your own, "
                    "set KUBEBUILDER_ASSETS."
                )
            shutil.rmtree(prefix, ignore_errors=True)
            (staging / "prefix").rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
