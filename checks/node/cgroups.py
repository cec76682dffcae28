"""The rig's cgroups. They are new children of the caller's own, so its limits go on applying."""

import errno
from pathlib import Path

from checks.node.commands import wait_until

MOUNTS = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids")
NEEDED = (*CONTROLLERS, "name=systemd")
"""The kubelet does not start without the last, which is a hierarchy with no controller."""


def hierarchies() -> dict[str, str]:
    """This process's cgroup in each needed hierarchy, by its controllers, as in "cpu,cpuacct"."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {names: path for _, names, path in rows if set(names.split(",")) & set(NEEDED)}


def mount_point(hierarchy: str) -> Path:
    return MOUNTS / hierarchy.removeprefix("name=")


def children(name: str) -> list[Path]:
    """Where cgroups of this name would be, directly below those of this process."""
    return [mount_point(each) / own.lstrip("/") / name for each, own in hierarchies().items()]


def create(cgroup: Path) -> None:
    cgroup.mkdir()
    # A new cpuset is empty, and takes no process until it has processors and memory.
    for setting in ("cpuset.cpus", "cpuset.mems"):
        if (cgroup / setting).exists():
            (cgroup / setting).write_text((cgroup.parent / setting).read_text())


def remove(cgroup: Path) -> None:
    """Remove it with all below it, once the kernel has let go of their last processes."""

    def removed() -> bool:
        try:
            for folder in sorted(cgroup.glob("**/"), reverse=True):
                folder.rmdir()
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise
        return not cgroup.exists()

    wait_until(removed, f"the cgroup {cgroup} to empty", timeout=60)
