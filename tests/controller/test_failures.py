import contextlib
from datetime import timedelta

import pytest

from ctrlpy import (
    Reconciler,
    RetryError,
    TerminalError,
    conditions,
)
from ctrlpy.api.core_v1 import Event
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted, from_outside
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_the_status_of_a_terminal_failure_in_a_task_group_is_not_lost(
    client, namespace, operate
):
    async def act(self, gadget):
        gadget.status.note = "broken"
        if self.passes["g"] == 1:
            await from_outside(client.patch(gadget, {"metadata": {"labels": {"a": "1"}}}))
        raise ExceptionGroup("tasks", [TerminalError("broken")])

    async def noted():
        return (await client.get(Gadget, "g", namespace)).status.note

    def setup(builder):
        builder.reconciles(Gadget, when=lambda old, new: False)

    await operate(Scripted(act, setup, on_conflict="rerun"))
    await client.create(named(Gadget, "g", namespace))
    await eventually(noted)


async def test_an_expected_failure_is_retried_without_a_traceback(
    client, namespace, operate, caplog
):
    async def act(self, gadget):
        if self.passes["g"] < 3:
            raise RetryError("the database is starting")

    reconciler = Scripted(act)
    await operate(reconciler)
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"] == 3)
    failures = [record for record in caplog.records if "pass failed" in record.getMessage()]
    assert [each.msg["error"] for each in failures] == ["the database is starting"] * 2
    assert not any(each.exc_info for each in failures)


async def test_edits_that_are_dropped_for_ever_are_reported(client, namespace, operate):
    async def act(self, gadget):
        await self.client.patch(gadget, {"metadata": {"labels": {"n": str(self.passes["g"])}}})
        gadget.status.note = "never saved"

    operator = await operate(Scripted(act, on_conflict="rerun"))
    await client.create(named(Gadget, "g", namespace))
    (state,) = await eventually(lambda: [s for s in operator.manager.report() if s.failing])
    assert "edit it in place instead" in state.summary


async def test_a_failing_pass_shows_in_one_event_that_quotes_no_stray_text(
    client, namespace, operate
):
    async def act(self, gadget):
        if gadget.name == "warned":
            self.events.warning(gadget, "Mine", "said already")
        raise KeyError("hunter2") if gadget.name == "bug" else TerminalError("fix spec.size")

    operator = await operate(Scripted(act), least_privilege=True)
    for name in ("bug", "terminal", "warned"):
        await client.create(named(Gadget, name, namespace))
    await operator.settle(quiet=0.05)
    await operator.stop()
    events = await client.list(Event, namespace=namespace)
    assert [(each.involved_object.name, each.reason, each.message) for each in events] == [
        ("bug", "ReconcileFailed", "KeyError; see the operator's log"),
        ("terminal", "ReconcileFailed", "fix spec.size"),
        ("warned", "Mine", "said already"),
    ]


async def test_a_failing_reconciler_of_events_makes_no_more_of_them(client, namespace, operate):
    class Exporter(Reconciler[Event]):
        async def reconcile(self, event):
            raise TerminalError("the sink is down")

    await client.create(named(Event, "seed", namespace, involved_object={"namespace": namespace}))
    operator = await operate(Exporter())
    await operator.settle(quiet=0.05)
    await operator.stop()
    assert [each.name for each in await client.list(Event, namespace=namespace)] == ["seed"]


def retries_logged(caplog):
    return [record for record in caplog.records if "retry_in" in record.msg]


@pytest.mark.parametrize(
    ("error", "backoff", "least", "most"),
    [
        (RetryError("down", delay=30), {}, 30, 36),
        (RetryError("down", delay=timedelta(seconds=0.5)), {"first": 60}, 0.5, 0.6),
        (ValueError(), {"first": 60, "longest": 600}, 45, 60),
    ],
)
async def test_a_retry_waits_as_it_was_told(
    error, backoff, least, most, client, namespace, operate, caplog
):
    async def act(*_):
        raise error

    await client.create(named(Gadget, "g", namespace))
    await operate(Scripted(act, lambda builder: builder.backoff(**backoff)))
    first, *_ = await eventually(lambda: retries_logged(caplog))
    assert least <= first.msg["retry_in"] <= most


async def test_only_the_first_of_equal_failures_has_a_traceback(client, namespace, operate, caplog):
    async def act(_, gadget):
        if gadget.name == "other":
            raise KeyError(gadget.name)
        raise OSError(gadget.name)

    for name in ("a", "b", "other"):
        await client.create(named(Gadget, name, namespace))
    await operate(Scripted(act, lambda builder: builder.backoff(first=0.01, longest=0.02)))
    await eventually(lambda: len(retries_logged(caplog)) > 20)
    traced = [record.exc_info[0].__name__ for record in retries_logged(caplog) if record.exc_info]
    assert sorted(traced) == ["KeyError", "OSError"]
    assert max(record.msg["retry_in"] for record in retries_logged(caplog)) <= 0.02


async def test_a_rate_limit_holds_passes_back_but_not_a_stop(client, namespace, operate):
    for name in "abc":
        await client.create(named(Gadget, name, namespace))
    reconciler = Scripted(setup=lambda builder: builder.rate_limit(per_second=0.001))
    operator = await operate(reconciler, shutdown_timeout=1000)
    await eventually(lambda: reconciler.passes)
    with pytest.raises(AssertionError, match="still at work"):
        await operator.settle(quiet=0.05, timeout=0.5)
    await operator.stop()
    assert reconciler.passes.total() == 1


async def test_a_failure_shows_in_the_condition_until_a_pass_succeeds(client, namespace, operate):
    async def act(_, gadget):
        match gadget.spec.size:
            case 0:
                conditions.mark_true(gadget, "Ready", reason="Synced")
            case 1:
                raise RetryError("the database is down")
            case 2:
                raise ValueError("password=hunter2")
            case 3:
                conditions.mark_false(gadget, "Ready", reason="Own")
                raise ValueError

    gadget = await client.create(named(Gadget, "g", namespace))
    operator = await operate(Scripted(act, lambda builder: builder.mark_failures()), manual=True)
    for size, expected in [
        (0, ("True", "Synced", "")),
        (1, ("False", "ReconcileFailed", "the database is down")),
        (3, ("False", "Own", "")),
        (2, ("False", "ReconcileFailed", "ValueError; see the operator's log")),
        (4, None),
    ]:
        await client.patch(gadget, {"spec": {"size": size}})
        with contextlib.suppress(RetryError, ValueError):
            await operator.reconcile(gadget)
        ready = conditions.get(await client.get(Gadget, *gadget.key), "Ready")
        assert (ready and (ready.status, ready.reason, ready.message)) == expected
