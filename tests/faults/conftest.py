import pytest

from tests.faults.mirror import BRISK, Mirror
from tests.faults.processes import Process
from tests.widgets import Gadget, install


@pytest.fixture(autouse=True)
async def gadgets(client):
    await install(client, Gadget)


@pytest.fixture
def mirror():
    return Mirror()


@pytest.fixture
def start(proxy, operate, mirror):
    """Runs the mirror in this process, behind the proxy."""

    async def start(*others, **options):
        options = {"kubeconfig": proxy.kubeconfig, "timers": BRISK, **options}
        return await operate(mirror, *others, health_probe_bind_address="127.0.0.1:0", **options)

    return start


@pytest.fixture
def spawn(sandbox, namespace, tmp_path):
    """Runs the test program as a process. Further keywords go to its `Manager`."""
    processes = []

    def spawn(*flags, kubeconfig=sandbox.kubeconfig, environment=None, **options):
        flags = [
            f"--namespace={namespace}",
            "--health-probe-bind-address=127.0.0.1:0",
            "--metrics-bind-address=127.0.0.1:0",
            *flags,
        ]
        if kubeconfig:
            flags += [f"--kubeconfig={kubeconfig}", "--log-format=json"]
        if "lease_timers" in options:
            flags += ["--leader-elect", f"--leader-election-namespace={namespace}"]
        directory = tmp_path / f"process-{len(processes)}"
        processes.append(Process(directory, flags, environment or {}, options))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        print(process.output)
