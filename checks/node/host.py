"""Checks that this machine can run a rig, and says what it lacks."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from checks.node import cgroups
from checks.node.commands import RigError, succeeds

NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
"""The kinds of namespace that a rig has of its own, as /proc names them."""

_PROGRAMS = {
    "apt-get": "apt",
    "dpkg-deb": "dpkg",
    "go": "golang-go, or a newer Go",
    "ip": "iproute2",
    "ldconfig": "libc-bin",
    "mount": "mount",
    "nsenter": "util-linux",
    "unshare": "util-linux",
}


def check() -> None:
    """Raise with all that is missing."""
    if lacking := list(_lacking()):
        raise RigError("this machine cannot run a node. It needs:\n- " + "\n- ".join(lacking))


def _lacking() -> Iterator[str]:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        yield "Linux on x86-64"
        return
    if os.geteuid() != 0:
        yield "root, to make cgroups and to map the users of containers"
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        yield "Debian 12, whose packages the rig unpacks and runs"
    for program, package in _PROGRAMS.items():
        if not shutil.which(program):
            yield f"the program {program} (from {package})"
    yield from _lacking_in_kernel()


def _lacking_in_kernel() -> Iterator[str]:
    if [int(part) for part in re.findall(r"\d+", platform.release())[:2]] < [5, 12]:
        yield "Linux 5.12 or newer, to make all mounts read-only at once"
    for kind in NAMESPACES:
        if not Path("/proc/self/ns", kind).exists():
            yield f"{kind} namespaces"
    mounted = {name for each in cgroups.hierarchies() for name in each.split(",")}
    if absent := [name for name in cgroups.NEEDED if name not in mounted]:
        yield f"cgroup v1 with {', '.join(absent)}; cgroup v2 is not supported"
    elif os.geteuid() == 0 and not all(os.access(c.parent, os.W_OK) for c in cgroups.children("a")):
        yield f"leave to write below {cgroups.MOUNTS}"
    if "Seccomp:" not in Path("/proc/self/status").read_text():
        yield "seccomp"
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        yield "overlayfs (modprobe overlay)"
    if not Path("/proc/sys/net/bridge").exists():
        yield "bridges that netfilter sees (modprobe br_netfilter)"
    # A kernel would load these by itself on first use, and the rig must load no module.
    release = Path("/lib/modules", platform.release(), "modules.dep")
    modular = release.read_text() if release.exists() else ""
    for module in ("veth", "nf_tables", "nf_conntrack", "nft_ct", "nft_nat", "nft_masq"):
        if f"/{module}.ko" in modular and not Path("/sys/module", module).exists():
            yield f"the kernel module {module} (modprobe {module})"
    if shutil.which("unshare") and not succeeds("unshare", "--user", "true"):
        yield "leave to make a user namespace"
