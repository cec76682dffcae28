"""The hardware, and how much of it programs outside the benchmark use."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path


def describe() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    model = models[0] if models else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.0f} GiB, Linux"


class OutsideLoad:
    """Begins to count when it is made."""

    def __init__(self) -> None:
        self._began, self._ticks = time.monotonic(), _outside_ticks()

    def share(self) -> float:
        available = (time.monotonic() - self._began) * os.sysconf("SC_CLK_TCK")
        used = _outside_ticks() - self._ticks
        return min(max(used / available / (os.cpu_count() or 1), 0.0), 1.0)


def _outside_ticks() -> int:
    """The machine's busy time, less that of this process and its descendants, living or dead."""
    # Interrupts are left out, since loopback traffic causes most of them.
    user, nice, system, *_, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    parents, ticks = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(") ")[2].split()
            pid = int(path.parent.name)
            parents[pid], ticks[pid] = int(fields[1]), sum(map(int, fields[11:15]))
    ours = {os.getpid()}
    while children := {pid for pid, parent in parents.items() if parent in ours} - ours:
        ours |= children
    return user + nice + system + steal - sum(ticks[pid] for pid in ours)
