import asyncio
import gc
import json
import tracemalloc
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner

from ctrlpy import Request, Result, predicates
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.cache.entry import read_entry
from ctrlpy.cli import inspecting
from ctrlpy.context import Pass, WriteResult
from ctrlpy.controller.diagnostics import hotloops
from ctrlpy.controller.diagnostics.history import MOST_PER_OBJECT, History
from ctrlpy.manager.manager import runtime_of
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, GadgetSpec, install, named

SECRET = "hunter2-the-value"
MARKUP = "<script>alert(1)</script>\x1b[2J"


async def act(self, gadget):
    if gadget.name == "broken":
        raise RuntimeError(gadget.spec.data["text"])
    password = f"{SECRET}{gadget.spec.size}"
    await self.client.apply(named(Secret, gadget.name, string_data={"pw": password}), owner=gadget)
    gadget.status.note = f"size {gadget.spec.size}"
    return Result(requeue_after=600)


def setup(builder):
    builder.reconciles(Gadget, when=predicates.generation_changed)
    builder.owns(Secret)
    builder.watches(ConfigMap, lambda config: [Request("g", config.namespace)])


@pytest.fixture
async def operator(client, namespace, operate):
    await install(client, Gadget)
    await client.create(named(Gadget, "broken", namespace, spec=GadgetSpec(data={"text": MARKUP})))
    gadget = await client.create(named(Gadget, "g", namespace))
    operator = await operate(Scripted(act, setup), debug_bind_address="127.0.0.1:0")
    await operator.settle()
    await client.patch(gadget, {"spec": {"size": 1}})
    await operator.settle()
    await client.patch(gadget, {"metadata": {"labels": {"ignored": "yes"}}})
    await operator.settle(quiet=0.05)
    return operator


async def ask(operator, command, *args):
    args = [*args, "--address", operator.manager.addresses["debug"]]
    result = await asyncio.to_thread(CliRunner().invoke, command, args)
    assert result.exit_code == 0, result.output
    return result.output


async def fetch(operator, path, method="GET", **options):
    url = f"http://{operator.manager.addresses['debug']}{path}"
    async with aiohttp.request(method, url, **options) as response:
        return response.status, await response.text()


async def test_explain_gives_triggers_writes_outcome_and_what_comes_next(operator, namespace):
    (found,) = json.loads(await ask(operator, inspecting.explain, "gadgets/g", "--json"))["objects"]
    second, first = found["passes"]
    assert (first["triggers"], second["triggers"]) == (["start"], [f"Gadget {namespace}/g updated"])
    assert [(w["verb"], w["kind"], w["outcome"], w["paths"]) for w in first["writes"]] == [
        ("apply", "Secret", "created", []),
        ("patch", "Gadget", "", ["status.note"]),
    ]
    assert second["writes"][0]["paths"] == ["data.pw"]
    assert 590 < second["next_in_seconds"] <= 600

    text = await ask(operator, inspecting.explain, "Gadget/g", "-n", namespace)
    for expected in ("the next pass is due", "A predicate ignored a change", "· data.pw"):
        assert expected in text
    assert f"Gadget {namespace}/g" in await ask(operator, inspecting.explain, "secret/g")
    assert "outside the watch" in await ask(operator, inspecting.explain, "gadget/default/g")
    assert "reconciles Gadget" in await ask(operator, inspecting.explain, "pod/g")


async def test_status_and_page_show_failures_as_text_and_no_secret(operator, namespace):
    text = await ask(operator, inspecting.status)
    assert f"Gadget {namespace}/broken" in text
    assert "RuntimeError: <script>" in text
    assert "\x1b" not in text
    names = (
        "",
        "gadget/g",
        "gadget/broken",
        "secret/g",
        MARKUP.replace("/", ""),
        "gadget/<script>",
    )
    for name in names:
        status, page = await fetch(operator, "/", params={"object": name})
        assert (status, "<script" in page, "http://" in page) == (200, False, False)
        text += page + (await fetch(operator, "/explain", params={"object": name}))[1]
    assert "RuntimeError: &lt;script&gt;" in text
    assert SECRET not in text
    assert "aHVudGVy" not in text


async def test_passes_that_did_the_same_share_a_row(operator, namespace):
    history = runtime_of(operator.manager).controllers[0].history
    await eventually(lambda: len(history.of(Request("broken", namespace))) > 2)
    text = await ask(operator, inspecting.explain, "gadget/broken")
    assert " alike since" in text
    assert text.count("RuntimeError") <= 2


async def test_the_endpoint_is_read_only_off_by_default_and_refuses_foreign_names(
    operator, operate
):
    assert (await fetch(operator, "/status", "POST"))[0] == 405
    assert (await fetch(operator, "/status", headers={"Host": "example.com"}))[0] == 403
    address = operator.manager.addresses["debug"]
    await operator.stop()
    result = CliRunner().invoke(inspecting.status, ["--address", address])
    assert (result.exit_code, "--debug-bind-address" in result.output) == (1, True)
    assert "debug" not in (await operate(Scripted(act, setup))).manager.addresses


async def test_triggers_survive_deduplication(client, namespace, operate):
    release = asyncio.Event()

    async def wait(self, gadget):
        await release.wait()

    await install(client, Gadget)
    reconciler = Scripted(wait, setup)
    operator = await operate(reconciler)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes)
    for name in "ab":
        await client.create(named(ConfigMap, name, namespace))
    controller = runtime_of(operator.manager).controllers[0]
    await runtime_of(operator.manager).cluster.cache.catch_up()
    await eventually(lambda: controller.feed.idle)
    release.set()
    await operator.settle()
    latest, _ = controller.history.of(Request("g", namespace))
    assert sorted(latest.triggers) == [f"ConfigMap {namespace}/{name} created" for name in "ab"]


def test_memory_stays_bounded_with_20_000_objects():
    history = History()

    def fill(numbers):
        for number in numbers:
            key = Request(f"object-{number}", "default")
            item = SimpleNamespace(key=key, reasons=(f"{key} updated",), waited=0)
            history.add(item, Pass("c", str(key)), seconds=0, error=None, next_in=None)
            history.note_ignored(key, "updated")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = fill(range(5000)), fill(range(5000, 20_000))
    finally:
        tracemalloc.stop()
    assert late < early * 1.2
    fill([7] * 50)
    assert len(history.of(Request("object-7", "default"))) == MOST_PER_OBJECT


def test_the_search_for_hot_loops_forgets_keys_that_have_gone_quiet(monkeypatch):
    now = 0.0
    monkeypatch.setattr(hotloops, "time", SimpleNamespace(monotonic=lambda: now))
    loops, gvk = hotloops.HotLoops(), ConfigMap.definition.gvk
    child = read_entry(gvk, b'{"metadata": {"name": "c"}}')
    created = WriteResult(
        verb="create",
        kind=gvk.kind,
        key=child.key,
        field_manager="",
        outcome="created",
        after=child,
    )
    for second in range(600):
        now = float(second)
        parent = read_entry(gvk, b'{"metadata": {"name": "g%d"}}' % second)
        loops.observe(parent, ["start"], [created])
    assert len(loops._trails) == 91
