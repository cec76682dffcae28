import asyncio
import itertools
import threading

import pytest

from ctrlpy import LeaseTimers, Manager
from ctrlpy.api.core_v1 import Event, Namespace
from ctrlpy.cli.offline import offline_config
from ctrlpy.testing import eventually, eventually_gone
from tests.controller.scripted import Scripted
from tests.controller.test_odd_errors import ODD
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


def with_task(log, who="", **members):
    async def task(gadget, request_pass):
        log.append(f"{who}start {gadget.name}")
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)
            log.append(f"{who}stop {gadget.name}")

    def setup(builder):
        builder.reconciles(Gadget, where=lambda gadget: gadget.spec.size >= 0)
        builder.task(task)

    return Scripted(setup=setup, **members)


async def test_a_task_outlives_changes_and_ends_before_finalize(client, namespace, operate):
    log = []

    async def finalize(gadget):
        log.append("finalize")

    reconciler = with_task(log, finalizer="example.com/f", finalize=finalize)
    await operate(reconciler)
    gadget = await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: log)
    await client.patch(gadget, {"spec": {"size": 1}})
    await eventually(lambda: reconciler.seen[-1].spec.size)
    await client.delete(gadget)
    await eventually_gone(client, gadget)
    assert log == ["start g", "stop g", "finalize"]


async def test_a_task_ends_when_its_object_is_left_out_replaced_or_gone(client, namespace, operate):
    log = []
    operator = await operate(with_task(log))
    gadget = await client.create(named(Gadget, "g", namespace))
    for count, size in enumerate([0, -1, 1], 1):
        await client.patch(gadget, {"spec": {"size": size}})
        await eventually(lambda count=count: len(log) == count)
    await client.delete(gadget)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: len(log) == 5)
    await operator.stop()
    assert log == ["start g", "stop g"] * 3


async def test_a_task_starts_again_if_its_namespace_returns_during_its_clean_up(
    client, namespace, operate
):
    log, cleaned = [], asyncio.Event()

    async def task(gadget, request_pass):
        log.append("start")
        try:
            await asyncio.Future()
        finally:
            log.append("stop")
            await cleaned.wait()

    async def label(value):
        patch = {"metadata": {"labels": {"watched": value}}}
        await client.patch(await client.get(Namespace, namespace), patch)

    await label(namespace)
    reconciler = Scripted(setup=lambda builder: builder.task(task))
    await operate(reconciler, namespace_selector={"watched": namespace})
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: log)
    await label(None)
    await eventually(lambda: "stop" in log)
    await label(namespace)
    await eventually(lambda: reconciler.client.list(Gadget))
    asyncio.get_running_loop().call_later(0.2, cleaned.set)
    await eventually(lambda: log == ["start", "stop", "start"], timeout=10)


async def test_nothing_that_a_task_raises_ends_the_manager(client, namespace, operate, caplog):
    # A worker of pytest cannot hand on a captured log that holds a lone surrogate.
    caplog.set_level("CRITICAL", logger="tests")
    left = {"task": list(ODD), "periodic": list(ODD)}

    def setup(builder):
        async def fail(gadget, request_pass=None):
            if errors := left["task" if request_pass else "periodic"]:
                raise errors.pop()()

        builder.backoff(first=0.001, longest=0.001)
        builder.task(fail)
        builder.every(0.05, fail)

    operator = await operate(Scripted(setup=setup))
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: not any(left.values()), timeout=10)
    await operator.stop()


async def test_a_task_can_ask_for_a_pass_from_a_thread(client, namespace, operate):
    async def task(gadget, request_pass):
        await asyncio.sleep(0.1)
        # In debug mode, the loop refuses what another thread may not do.
        asyncio.get_running_loop().set_debug(True)
        await asyncio.to_thread(request_pass)

    await operate(reconciler := Scripted(setup=lambda builder: builder.task(task)))
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: len(reconciler.seen) == 2, timeout=10)


async def test_a_task_is_restarted_after_a_failure_and_can_ask_for_a_pass(
    client, namespace, operate
):
    starts = itertools.count(1)

    async def task(gadget, request_pass):
        if next(starts) < 3:
            raise SystemExit
        request_pass()

    operator = await operate(reconciler := Scripted(setup=lambda builder: builder.task(task)))
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"] == 2)
    await eventually(lambda: client.list(Event, namespace=namespace, fields="reason=TaskFailed"))
    await operator.settle()
    assert (next(starts), reconciler.passes["g"]) == (4, 2)


@pytest.mark.parametrize("shards", [None, 2])
async def test_a_task_ends_in_one_replica_before_it_starts_in_another(
    shards, client, namespace, operate
):
    log, names = [], "abcdef"
    options = {"leader_elect": True, "leader_election_namespace": namespace, "shards": shards}
    options["lease_timers"] = LeaseTimers(retry_period=0.1)
    for name in names:
        await client.create(named(Gadget, name, namespace))
    first = await operate(with_task(log, "1 "), **options)
    await eventually(lambda: len(log) == len(names))
    await operate(with_task(log, "2 "), **options)
    if shards:
        await eventually(lambda: any(line.startswith("2") for line in log))
    await first.stop()
    await eventually(lambda: len(log) == 3 * len(names))
    for name in names:
        own = [line[:-2] for line in log if line[-1] == name]
        assert own == ["1 start", "1 stop", "2 start"]


async def test_periodic_work_saves_its_edits_and_no_change_sets_it_off(client, namespace, operate):
    hourly = []

    def ping(gadget):
        assert threading.current_thread() is not threading.main_thread()
        gadget.status.note = str(int(gadget.status.note or 0) + 1)

    async def backup(gadget):
        hourly.append(gadget.name)

    def setup(builder):
        builder.every(0.05, ping)
        builder.every(3600, backup)

    await operate(Scripted(setup=setup))
    gadget = await client.create(named(Gadget, "g", namespace))

    async def pinged():
        return int((await client.get(Gadget, *gadget.key)).status.note or 0) >= 4

    await eventually(pinged)
    assert hourly == ["g"]


async def test_a_dry_run_starts_no_task(client, namespace, operate):
    await client.create(named(Gadget, "g", namespace))
    operator = await operate(reconciler := with_task(log := []), dry_run=True)
    await operator.settle(quiet=0.1)
    assert (reconciler.passes["g"], log) == (1, [])


def test_a_blocking_task_is_refused():
    def blocking(gadget, request_pass):
        pass

    with pytest.raises(TypeError, match="async def"):
        Manager(Scripted(setup=lambda builder: builder.task(blocking)), config=offline_config())
