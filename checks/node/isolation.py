"""Arranges the mounts and the network inside the rig's new namespaces. The host sees none of it."""

import ctypes
import os
import socket
import struct
from pathlib import Path

from checks.node import cgroups
from checks.node.commands import run
from checks.node.rig import BRIDGE, NODE_ADDRESS, NODE_NAME, SERVICE_RANGE, Rig

_IN_MEMORY = ("/run", "/dev/shm", "/var/cache")
_IN_STATE = ("/var/lib", "/var/log", "/var/tmp")
COVERED = (*_IN_MEMORY, *_IN_STATE)
"""The folders that are private to a rig, so that it cannot see what the host has there."""

_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


def isolate_files(rig: Rig) -> None:
    """Make everything read-only but the rig's folder and its private mounts."""
    _set_read_only(Path("/"), True)
    run("mount", "--bind", rig.folder, rig.folder)
    _set_read_only(rig.folder, False)
    _mount_kernel_interfaces()
    for path in _IN_MEMORY:
        run("mount", "--types", "tmpfs", "tmpfs", path)
    for path in _IN_STATE:
        (private := rig.state / "mounts" / Path(path).name).mkdir(parents=True)
        run("mount", "--bind", private, path)
    # buildah clears its environment when it runs itself again, so LD_LIBRARY_PATH would not do.
    run("ldconfig", "-X", "-C", rig.state / "ld.so.cache", *rig.tools.libraries)
    for name in ("hosts", "resolv.conf", "ld.so.cache"):
        _cover(Path("/etc", name).resolve(), rig.state / name)
    # The kubelet needs shared mounts. They were cut off from the host's when they were copied.
    run("mount", "--make-rshared", "/")


def isolate_network() -> None:
    """Make one bridge, with routes to Pods and Services and to nowhere else."""
    socket.sethostname(NODE_NAME)
    run("ip", "link", "set", "lo", "up")
    # Without an address of its own, a bridge takes a new one whenever a Pod comes or goes.
    run("ip", "link", "add", BRIDGE, "address", "02:00:00:77:00:01", "up", "type", "bridge")
    run("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", BRIDGE)
    run("ip", "route", "add", SERVICE_RANGE, "dev", BRIDGE)
    for setting in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", setting).write_text("1")


def _mount_kernel_interfaces() -> None:
    hierarchies = cgroups.hierarchies()
    run("mount", "--types", "proc", "--options", "nosuid,nodev,noexec", "proc", "/proc")
    # Only the settings of the network belong to the rig. The others are the host's.
    for path, read_only in (("/proc/sys", True), ("/proc/sys/net", False)):
        run("mount", "--bind", path, path)
        _set_read_only(Path(path), read_only)
    run("mount", "--types", "sysfs", "--read-only", "sysfs", "/sys")
    run("mount", "--types", "tmpfs", "tmpfs", cgroups.MOUNTS)
    for hierarchy in hierarchies:
        (point := cgroups.mount_point(hierarchy)).mkdir()
        options = hierarchy.replace("name=", "none,name=")
        run("mount", "--types", "cgroup", "--options", options, "cgroup", point)


def _cover(path: Path, replacement: Path) -> None:
    if not path.exists():
        # With systemd-resolved, /etc/resolv.conf is a link into /run, which is empty here.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    run("mount", "--bind", replacement, path)


def _set_read_only(mount: Path, read_only: bool) -> None:
    """Change a mount and all below it, which the mount command cannot do in one step."""
    change = (_READ_ONLY, 0) if read_only else (0, _READ_ONLY)
    attributes = struct.pack("4Q", *change, 0, 0)
    arguments = (_AT_FDCWD, bytes(mount), _AT_RECURSIVE, attributes, ctypes.c_size_t(32))
    if ctypes.CDLL(None, use_errno=True).syscall(_MOUNT_SETATTR, *arguments):
        raise OSError(code := ctypes.get_errno(), os.strerror(code), str(mount))
