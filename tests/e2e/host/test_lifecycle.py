"""A rig comes up apart from the host, and leaves nothing behind however it ends."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from checks.node import ROOT, cgroups, host, lifecycle
from checks.node.commands import RigError, run, wait_until
from checks.node.rig import Rig

pytestmark = pytest.mark.timeout(600)


def command(rig, *args):
    return [sys.executable, "-m", "checks.node", f"--folder={rig.folder}", *args]


def node(rig, *args):
    return subprocess.run(command(rig, *args), cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def new_rig(tmp_path):
    rigs = []

    def make():
        rigs.append(Rig(tmp_path / f"rig-{len(rigs)}"))
        return rigs[-1]

    yield make
    for rig in rigs:
        lifecycle.down(rig)


class Traces:
    """What a rig that is up has on the host."""

    def __init__(self, rig):
        self._rig = rig
        self.first = rig.first_process()
        self._cgroups = [Path(line) for line in (rig.state / "cgroups").read_text().splitlines()]
        assert self.processes()
        assert len(self.cgroups()) == len(cgroups.hierarchies())

    def cgroups(self):
        return [each for each in self._cgroups if each.exists()]

    def processes(self):
        """Every process of a rig is in a cgroup that has the rig's name in its path."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cgroup"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if self._cgroups[0].name in path.read_text():
                    found.append(path.parent.name)
        return found

    def assert_gone(self):
        # The process that made the namespaces may wait a moment for the host's init to reap it.
        wait_until(lambda: not self.processes(), "the rig's processes to go", timeout=10)
        assert self.cgroups() == []
        assert not self._rig.state.exists()
        assert str(self._rig.folder) not in Path("/proc/self/mountinfo").read_text()


def host_settings():
    settings = ("net/ipv4/ip_forward", "vm/overcommit_memory", "kernel/panic", "kernel/hostname")
    files = ["/etc/hosts", "/etc/resolv.conf", *(f"/proc/sys/{name}" for name in settings)]
    return [Path(file).read_text() for file in files], run("ip", "route"), socket.if_nameindex()


def test_two_rigs_coexist_apart_from_the_host_and_go_by_down_or_a_failing_command(new_rig, request):
    before = host_settings()
    one, other = new_rig(), new_rig()
    line = command(other, "run", "--no-network-plugin", "sh", "-c", "echo started; read _; exit 7")
    failing = subprocess.Popen(line, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    request.addfinalizer(lambda: failing.returncode is None and failing.communicate())
    run(*command(one, "up"), cwd=ROOT)
    assert failing.stdout.readline() == b"started\n"

    def kubectl(rig, *args):
        return run(*command(rig, "exec", "kubectl", *args), cwd=ROOT)

    kubectl(one, "run", "sleeper", "--image=busybox:1.35", "--", "sleep", "1000")
    kubectl(one, "wait", "--for=condition=Ready", "pod/sleeper", "--timeout=120s")
    assert kubectl(other, "get", "pods", "--output=name") == ""
    assert "NotReady" in kubectl(other, "get", "nodes")
    assert "a rig is up" in node(one, "run", "true").stderr

    traces = [Traces(one), Traces(other)]
    for kind in host.NAMESPACES:
        owners = ("self", *(each.first for each in traces))
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in owners}) == 3, kind
    callers = {each.parent for each in cgroups.children("any")}
    assert {each.parent for each in traces[0].cgroups()} == callers
    assert host_settings() == before

    run(*command(one, "down"), cwd=ROOT)
    traces[0].assert_gone()
    assert "no rig is up" in node(one, "exec", "true").stderr
    assert kubectl(other, "get", "--raw=/readyz") == "ok"
    failing.communicate()
    assert failing.returncode == 7
    traces[1].assert_gone()
    assert (other.logs / "kubelet.log").stat().st_size


def test_ctrl_c_during_nox_leaves_nothing(new_rig):
    rig = new_rig()
    line = [sys.executable, "-m", "nox", "-s", "e2e", "--", "tests/e2e/test_node.py"]
    environment = {**os.environ, "CTRLPY_RIG": str(rig.folder)}
    with subprocess.Popen(line, cwd=ROOT, env=environment, start_new_session=True) as process:
        pods = rig.state / "mounts/log/containers"
        wait_until(lambda: any(pods.glob("*.log")) or process.poll() is not None, "a container")
        traces = Traces(rig)
        # A terminal sends it to the whole group.
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode != 0
    traces.assert_gone()


# SIGINT, which the test above sends, has the same handler as SIGTERM.
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_signal_during_the_start_ends_the_rig(new_rig, name):
    rig = new_rig()
    with subprocess.Popen(command(rig, "up"), cwd=ROOT) as process:
        started = rig.logs / "kube-apiserver.log"
        wait_until(lambda: started.exists() or process.poll() is not None, "the API server")
        traces = Traces(rig)
        process.send_signal(signal.Signals[name])
    assert process.returncode != 0
    if name == "SIGKILL":
        wait_until(lambda: not traces.processes(), "the rig to end by itself", timeout=30)
        run(*command(rig, "down"), cwd=ROOT)
    traces.assert_gone()


def test_a_folder_with_other_files_is_left_alone(new_rig):
    rig = new_rig()
    rig.state.mkdir(parents=True)
    (rig.state / "mine").write_text("kept")
    assert "holds files that are not a rig's" in node(rig, "up").stderr
    node(rig, "down")
    assert (rig.state / "mine").read_text() == "kept"


def test_all_that_the_machine_lacks_is_named(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(cgroups, "hierarchies", dict)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RigError, match=r"(?s)- root.*the program ip .*cgroup v1 with cpu, "):
        host.check()
