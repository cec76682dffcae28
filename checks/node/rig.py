"""A rig's folder: what is where in it, and whether a node runs from it."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from checks.node import ROOT
from checks.node.cache import ctrlpy_cache, digest
from checks.node.commands import RigError
from checks.node.tools import Tools

NODE_NAME = "rig"
NODE_ADDRESS = "10.77.0.1"
POD_RANGE = "10.77.0.0/24"
SERVICE_RANGE = "10.96.0.0/16"
BRIDGE = "cni0"


@dataclass(frozen=True)
class Rig:
    """One rig. Its folder has the same path inside, where it is all that can be written."""

    folder: Path

    @classmethod
    def of_checkout(cls) -> Self:
        """The default rig. Each checkout has its own."""
        return cls(ctrlpy_cache() / "node/rigs" / f"{ROOT.name}-{digest(str(ROOT))}")

    @classmethod
    def around(cls) -> Self | None:
        """The rig in which this process runs, if any."""
        return cls(Path(folder)) if (folder := os.environ.get("CTRLPY_INSIDE_RIG")) else None

    @property
    def state(self) -> Path:
        """The cluster's data and settings. It exists from `up` to `down`."""
        return self.folder / "state"

    @property
    def logs(self) -> Path:
        """A log for each server. They stay until the next `up`."""
        return self.folder / "logs"

    @property
    def layers(self) -> Path:
        """The layers of earlier builds. They stay, so that the next run builds less."""
        return self.folder / "layers"

    @property
    def kubeconfig(self) -> Path:
        """That of the admin. Its server can be reached only from inside."""
        return self.state / "kubeconfig"

    @property
    def tools(self) -> Tools:
        """What the rig was brought up with."""
        return Tools.model_validate_json((self.state / "tools.json").read_bytes())

    def record_tools(self, tools: Tools) -> None:
        (self.state / "tools.json").write_text(tools.model_dump_json())

    def record_first_process(self, pid: int) -> None:
        """Note the host's number of the process that is number 1 inside."""
        (self.state / "first-process").write_text(f"{pid} {_start_time(pid)}")

    def first_process(self) -> int | None:
        """That number, if the process still runs. Its start time tells it from a successor."""
        try:
            pid, _, started = (self.state / "first-process").read_text().partition(" ")
            return int(pid) if pid and _start_time(int(pid)) == started else None
        except (FileNotFoundError, ProcessLookupError):
            return None

    def environment(self) -> dict[str, str]:
        """All variables of a process inside. No credential or proxy of the host is among them."""
        system = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
        programs = (Path(sys.executable).parent, *self.tools.programs, *system)
        pytest = [f"--ctrlpy-kubeconfig={self.kubeconfig}", f"-ocache_dir={self.state}/pytest"]
        return {
            "PATH": os.pathsep.join(map(str, programs)),
            "HOME": str(self.state / "home"),
            "TMPDIR": str(self.state / "tmp"),
            "LANG": "C.UTF-8",
            "TERM": os.environ.get("TERM", "dumb"),
            "KUBECONFIG": str(self.kubeconfig),
            "CONTAINERD_NAMESPACE": "k8s.io",
            "CTRLPY_CACHE_DIR": str(ctrlpy_cache()),
            "CTRLPY_INSIDE_RIG": str(self.folder),
            "HYPOTHESIS_STORAGE_DIRECTORY": str(self.state / "hypothesis"),
            "PYTEST_ADDOPTS": shlex.join(pytest),
        }

    def inside(self, command: Sequence[str]) -> list[str]:
        """A command line that runs `command` in the rig. Give it `environment()`."""
        if (pid := self.first_process()) is None:
            raise RigError(f"no rig is up in {self.folder}; run `python -m checks.node up`")
        namespaces = ("--user", "--mount", "--pid", "--net", "--ipc", "--uts")
        # Ctrl-C is for the command, and nsenter waits for it. The folder is entered last, since
        # one that was opened outside could still be written to.
        return [
            *("env", "--ignore-signal=INT", "nsenter", f"--target={pid}", *namespaces, "--"),
            *("env", "--default-signal=INT", f"--chdir={Path.cwd()}", *command),
        ]


def _start_time(pid: int) -> str | None:
    """When the process started, in clock ticks, or None if it has ended."""
    state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return None if state == "Z" else fields[18]
