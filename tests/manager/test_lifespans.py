import asyncio
import re
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta

import aiohttp
import pytest

from ctrlpy import Config, Manager, Plugin, Reconciler, SyncReconciler
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.manager import lifespans
from ctrlpy.manager.manager import describe
from ctrlpy.telemetry import metrics
from ctrlpy.testing import Operator, eventually
from ctrlpy.webhook import ValidatingWebhook
from tests.controller.scripted import Scripted
from tests.pages import ROOT
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


def logged(log, name):
    @asynccontextmanager
    async def lifespan():
        log.append(f"enter {name}")
        yield
        await asyncio.sleep(0.01)
        log.append(f"leave {name}")

    return lifespan


@pytest.mark.parametrize("manual", [False, True])
async def test_lifespans_surround_all_passes_in_order(manual, client, namespace, operate):
    log = []

    class Pooled(Reconciler[Gadget]):
        @asynccontextmanager
        async def lifespan(self):
            async with logged(log, f"reconciler with {len(await self.client.list(Gadget))}")():
                yield

        async def reconcile(self, gadget):
            log.append("pass")

    class Bundle(Plugin):
        name, defines = "bundle", [Gadget]
        lifespan = staticmethod(logged(log, "plugin"))

        def setup(self, manager):
            manager.add(Pooled())

    gadget = await client.create(named(Gadget, "g", namespace))
    operator = await operate(Bundle(), lifespan=logged(log, "operator"), manual=manual)
    await (operator.reconcile(gadget) if manual else operator.settle(quiet=0.05))
    await operator.stop()
    owners = ["operator", "plugin", "reconciler with 1"]
    assert log == [*(f"enter {o}" for o in owners), "pass", *(f"leave {o}" for o in owners[::-1])]


async def test_it_is_left_after_a_cancelled_pass_has_cleaned_up(client, namespace, operate):
    log = []

    async def act(*_):
        try:
            log.append("pass")
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.1)
            log.append("cleaned up")

    await client.create(named(Gadget, "g", namespace))
    operator = await operate(Scripted(act), lifespan=logged(log, "pool"), shutdown_timeout=0)
    await eventually(lambda: "pass" in log)
    await operator.stop()
    assert log == ["enter pool", "pass", "cleaned up", "leave pool"]


async def test_a_standby_enters_it_and_one_that_hangs_takes_no_lease(
    sandbox, client, namespace, operate
):
    log, election = [], {"leader_elect": True, "leader_election_namespace": namespace}

    async def hanging(manager):
        log.append(await manager.client.list(Lease, namespace=namespace))
        await asyncio.Future()
        yield

    config = Config.load(kubeconfig=sandbox.kubeconfig)
    stuck = Manager(Scripted(), config=config, lifespan=hanging, **election)
    running = asyncio.create_task(stuck.run())
    await eventually(lambda: log)
    for name in ("leader", "standby"):
        await operate(Scripted(), lifespan=logged(log, name), **election)
    stuck.stop()
    await running
    assert log == [[], "enter leader", "enter standby"]


async def test_a_stop_during_the_start_leaves_all_that_was_entered(sandbox, namespace):
    log, connected = [], threading.Event()

    class Slow(SyncReconciler[Gadget]):
        @contextmanager
        def lifespan(self):
            log.append("enter slow")
            connected.wait(30)
            yield
            log.append("leave slow")

        def reconcile(self, gadget): ...

    config = Config.load(kubeconfig=sandbox.kubeconfig)
    manager = Manager(Slow(), config=config, namespaces=[namespace], lifespan=logged(log, "first"))
    running = asyncio.create_task(manager.run())
    await eventually(lambda: "enter slow" in log)
    manager.stop()
    asyncio.get_running_loop().call_later(0.3, connected.set)
    await running
    assert log == ["enter first", "enter slow", "leave slow", "leave first"]


async def test_a_review_waits_for_it(sandbox, namespace):
    entering, seen = asyncio.Event(), []

    class Check(ValidatingWebhook[ConfigMap]):
        async def validate(self, config, request):
            seen.append(entering.is_set())

    async def lifespan():
        await entering.wait()
        yield

    operator = Operator(sandbox, Check(), namespaces=[namespace], lifespan=lifespan)
    starting = asyncio.create_task(operator.__aenter__())
    webhooks = describe(operator.manager).webhooks
    await eventually(lambda: webhooks.serving)
    about = {"group": "", "version": "v1", "kind": "ConfigMap"}
    request = {"uid": "1", "kind": about, "operation": "CREATE", "object": {"metadata": {}}}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}

    async def ask():
        url = f"{webhooks.settings.base_url}/check"
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json=review, ssl=False) as answer,
        ):
            return (await answer.json())["response"]["allowed"]

    asking = asyncio.create_task(ask())
    await eventually(lambda: metrics.WEBHOOK_IN_FLIGHT.labels("/check")._value.get())
    entering.set()
    try:
        assert await asking
    finally:
        await (await starting).stop()
    assert seen == [True]


async def test_a_failure_ends_the_manager_and_leaves_the_earlier_ones(operate, caplog):
    log = []

    class Broken(Scripted):
        async def lifespan(self):
            raise ConnectionRefusedError("no database")
            yield

    with pytest.raises(ConnectionRefusedError):
        await operate(Broken(), lifespan=logged(log, "operator"))
    assert log == ["enter operator", "leave operator"]
    assert "a lifespan failed to start of=broken" in caplog.text


async def test_it_may_wait_for_the_start_that_waits_for_it(operate, namespace):
    found = []

    async def lifespan(manager):
        await manager.wait_started()
        await asyncio.create_task(manager.wait_started())
        found.append(await manager.client.find(ConfigMap, "absent", namespace))
        yield

    async with asyncio.timeout(30):
        await operate(Scripted(), lifespan=lifespan)
    assert found == [None]


async def test_one_that_is_slow_to_end_is_named_and_the_others_are_left(
    sandbox, monkeypatch, caplog
):
    monkeypatch.setattr(lifespans, "_LEAVING_SECONDS", 0.05)
    log = []

    class Slow(Scripted):
        async def lifespan(self):
            yield
            await asyncio.Future()

    async with Operator(sandbox, Slow(), lifespan=logged(log, "operator")):
        pass
    assert log == ["enter operator", "leave operator"]
    assert re.findall(r"slow to end of=(\w+)", caplog.text) == ["slow"]


async def test_one_that_awaits_a_cancelled_task_is_not_called_slow(sandbox, caplog):
    async def lifespan():
        task = asyncio.create_task(asyncio.Event().wait())
        yield
        task.cancel()
        await task

    with pytest.raises(RuntimeError, match="awaited a cancelled task"):
        async with Operator(sandbox, Scripted(), lifespan=lifespan):
            pass
    assert "slow to end" not in caplog.text


async def test_a_failing_task_inside_it_ends_the_manager(operate):
    failing = asyncio.Event()

    async def fail():
        await failing.wait()
        raise ValueError("the consumer died")

    async def lifespan():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
            yield

    operator = await operate(Scripted(), lifespan=lifespan)
    failing.set()
    with pytest.raises(ValueError, match="consumer died"):
        await operator.settle(quiet=30)


def test_the_command_line_says_why_and_exits_with_1_and_generate_never_enters(sandbox, tmp_path):
    program = tmp_path / "operator_main.py"
    program.write_text(
        "import contextlib, ctrlpy\n"
        "from examples.widget import WidgetReconciler\n"
        "@contextlib.asynccontextmanager\n"
        "async def pool():\n"
        "    raise OSError('no database')\n"
        "    yield\n"
        "ctrlpy.main(WidgetReconciler(), lifespan=pool)\n"
    )

    def ctrlpy(*args):
        line = [sys.executable, "-m", "ctrlpy", *map(str, args)]
        return subprocess.run(line, capture_output=True, text=True, timeout=120, cwd=ROOT)

    run = ctrlpy("run", program, "--kubeconfig", sandbox.kubeconfig)
    assert (run.returncode, run.stderr.splitlines()[-1]) == (1, "Error: OSError: no database")
    assert ctrlpy("generate", "crds", program).returncode == 0


async def test_a_programs_own_use_of_the_new_names_is_left_alone(client, namespace, operate):
    class Settings:
        lifespan = timedelta(days=30)
        former_finalizers = {"kopf": 1}

    class Mixed(Scripted, Settings):
        pass

    class Certificates(Scripted):
        def lifespan(self, certificate):
            return 30

    class Runner(Scripted):
        async def lifespan(self):
            raise AssertionError("only the program itself calls this")

    class Bundle(Plugin, Settings):
        name = "bundle"

        def setup(self, manager):
            pass

    await client.create(named(Gadget, "g", namespace))
    parts = [Mixed(), Certificates(), Runner(), Scripted(lifespan=None, former_finalizers=3)]
    await (await operate(*parts, Bundle())).settle(quiet=0.05)
    assert [part.passes["g"] for part in parts] == [1] * 4
    assert Mixed.lifespan == Bundle.lifespan == timedelta(days=30)
    assert Mixed.former_finalizers == {"kopf": 1}
