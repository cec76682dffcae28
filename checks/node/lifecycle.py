"""Brings a rig up and takes it down, from the host."""

import contextlib
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from checks.node import ROOT, cgroups, host, isolation, settings, tools
from checks.node.cache import ctrlpy_cache
from checks.node.commands import RigError, last_lines, locked
from checks.node.rig import Rig

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_LOCK = "rig.lock"
"""It is held while a rig changes, and marks the folder as one whose content may be deleted."""
_USERS = "0 0 65536"
# The shell says that it has its user namespace, and waits for its users and cgroups. Only then
# does it make the other namespaces, so that they belong to that one and start at those cgroups.
_HANDSHAKE = 'echo && read -r _ && exec "$@"'
_UNSHARE = ("unshare", "--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup", "--kill-child")


@contextlib.contextmanager
def running(rig: Rig, *, network_plugin: bool = True, keep: bool = False) -> Iterator[None]:
    """Have the rig up during the block. With `keep`, it stays up unless something is raised."""
    host.check()
    _claim(rig)
    prepared = tools.prepare()
    with contextlib.ExitStack() as undo:
        with locked(rig.folder / _LOCK):
            if rig.first_process():
                raise RigError(f"a rig is up in {rig.folder}; use it with exec, or take it down")
            # A rig that was killed has left its state.
            _remove(rig)
            undo.callback(down, rig)
            shutil.rmtree(rig.logs, ignore_errors=True)
            rig.logs.mkdir()
            rig.state.mkdir()
            rig.record_tools(prepared)
            settings.write(rig)
            settings.set_network_plugin(rig, network_plugin)
            lifeline = _start(rig, undo)
        yield
        if keep:
            os.write(lifeline, b"keep\n")
            undo.pop_all()


def down(rig: Rig) -> None:
    """End the rig's processes, and remove its cgroups and state. No signal interrupts this."""
    if (rig.folder / _LOCK).exists():
        with _uninterrupted(), locked(rig.folder / _LOCK):
            _remove(rig)


def _claim(rig: Rig) -> None:
    for path in (rig.folder, ROOT, ctrlpy_cache(), Path(sys.prefix)):
        if covered := [each for each in isolation.COVERED if path.is_relative_to(each)]:
            raise RigError(f"a rig has a {covered[0]} of its own, so it could not see {path}")
    rig.folder.mkdir(parents=True, exist_ok=True)
    if not (rig.folder / _LOCK).exists() and any(rig.folder.iterdir()):
        raise RigError(f"{rig.folder} holds files that are not a rig's; choose an empty folder")
    # The admin's key is in it, and so are images, with programs that may be setuid.
    rig.folder.chmod(0o700)
    (rig.folder / _LOCK).touch()


def _start(rig: Rig, undo: contextlib.ExitStack) -> int:
    """Start the first process and wait for the cluster. Returns the pipe to that process."""
    own = cgroups.children(f"ctrlpy-rig-{secrets.token_hex(4)}")
    (rig.state / "cgroups").write_text("".join(f"{each}\n" for each in own))
    for cgroup in own:
        cgroups.create(cgroup)
    first = (sys.executable, "-m", "checks.node.first_process", str(rig.folder))
    log = rig.logs / "first-process.log"
    with log.open("w") as errors:
        process = subprocess.Popen(
            ["unshare", "--user", "sh", "-c", _HANDSHAKE, "sh", *_UNSHARE, *first],
            cwd=ROOT,
            env=rig.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    # Leaving this closes the pipe, which ends the first process, and waits for that.
    undo.enter_context(process)
    assert process.stdin and process.stdout
    if process.stdout.readline():
        for cgroup in own:
            (cgroup / "cgroup.procs").write_text(str(process.pid))
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{name}").write_text(_USERS)
        os.write(process.stdin.fileno(), b"\n")
    if process.stdout.readline() != b"ready\n":
        reason = last_lines(log.read_text())
        raise RigError(f"the node did not come up:\n{reason}\nThe logs are in {rig.logs}.")
    return process.stdin.fileno()


def _remove(rig: Rig) -> None:
    if pid := rig.first_process():
        _kill(pid)
    if (listed := rig.state / "cgroups").exists():
        for cgroup in listed.read_text().splitlines():
            cgroups.remove(Path(cgroup))
    if rig.state.exists():
        shutil.rmtree(rig.state)


def _kill(pid: int) -> None:
    """Kill a first process, and wait. It is the last of its namespace to end."""
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb") as process:
        signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
        if not select.select([process], [], [], 120)[0]:
            raise RigError(f"the rig's first process, {pid}, did not end; run down again")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
