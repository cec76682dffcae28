"""Nothing that user code raises ends more than the call that raised it."""

import asyncio
import dataclasses
import math
from datetime import timedelta

import pytest

import ctrlpy
from ctrlpy import RetryError
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.telemetry.tracebacks import describe_failure
from ctrlpy.testing import eventually
from tests.controller.scripted import Scripted
from tests.widgets import Gadget, named

pytestmark = pytest.mark.usefixtures("gadgets")


class Throttled(Exception):
    def __init__(self, retry_after):
        self.retry_after = retry_after


class Mute(RetryError):
    def __str__(self):
        raise ValueError


class Hostile(Exception):
    def __getattr__(self, name):
        raise KeyError(name)

    def __bool__(self):
        raise ValueError


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int = 1


class NoException(BaseException):
    pass


NOT_EXCEPTIONS = [
    lambda: SystemExit(3),
    NoException,
    GeneratorExit,
    asyncio.CancelledError,
    lambda: BaseExceptionGroup("odd", [NoException(), ValueError()]),
]
ODD = [
    *NOT_EXCEPTIONS,
    *(
        lambda each=each: Throttled(each)
        for each in (timedelta(seconds=0.1), "soon", "0.1", math.nan, [1], object(), -1, 10**400)
    ),
    *(Mute, Hostile, Frozen, StopIteration, lambda: ValueError("\ud800")),
]


async def test_a_pass_that_raises_anything_is_retried(client, namespace, operate, caplog):
    async def act(self, gadget):
        if self.passes[gadget.name] == 1:
            raise ODD[int(gadget.name)]()

    # pytest's handler fails on what it cannot format, where a real handler goes on.
    caplog.set_level("CRITICAL", logger="tests")
    for number in range(len(ODD)):
        await client.create(named(Gadget, str(number), namespace))
    await operate(reconciler := Scripted(act))
    await eventually(lambda: list(reconciler.passes.values()) == [2] * len(ODD))


async def test_a_retry_after_is_honoured_as_a_timedelta(client, namespace, operate, caplog):
    async def act(*_):
        raise Throttled(timedelta(hours=1))

    await client.create(named(Gadget, "g", namespace))
    await operate(Scripted(act))
    line = await eventually(
        lambda: next((r.msg for r in caplog.records if "retry_in" in r.msg), None)
    )
    assert 3600 <= line["retry_in"] <= 3600 * 1.2


@pytest.mark.parametrize("error", NOT_EXCEPTIONS)
async def test_no_other_user_function_ends_the_manager(error, client, namespace, operate):
    calls = set()

    def raising(name):
        def function(*_):
            calls.add(name)
            raise error()

        return function

    def setup(builder):
        builder.watches(ConfigMap, raising("map"), where=raising("where"))
        builder.index(ConfigMap, raising("index"))
        builder.source(raising("source"))

    reconciler = Scripted(setup=setup, summary=raising("summary"))
    operator = await operate(reconciler)
    await client.create(named(ConfigMap, "c", namespace))
    await eventually(lambda: calls == {"map", "where", "index", "source"})
    await client.create(named(Gadget, "g", namespace))
    await eventually(lambda: reconciler.passes["g"])
    assert operator.manager.report()[0].summary.startswith("No summary")


@pytest.mark.parametrize("order", [1, -1])
def test_a_users_error_can_combine_ours_with_pythons_in_any_order(order):
    bad = type("Bad", (ctrlpy.TerminalError, ValueError)[::order], {})
    error = type("Worse", (bad, ctrlpy.DecodeError), {})("why")
    assert describe_failure(error) == "why"
