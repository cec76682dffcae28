import copy
import pickle
from datetime import timedelta
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from ctrlpy import DecodeError, Duration, Invalid, Model, Resource
from tests.widgets import install, named


class TimerSpec(Model):
    every: Duration = Duration("5m")
    grace: Duration = timedelta(seconds=90)
    steps: list[Duration] = []
    least: Annotated[Duration, Field(ge=timedelta(seconds=1))] | None = None
    plain: Annotated[timedelta, Field(le=timedelta(days=99))] | None = None
    plains: dict[str, timedelta] = {}
    either: timedelta | str = ""


class Timer(Resource, group="duration.example.com", version="v1"):
    spec: TimerSpec = TimerSpec()


GOOD = [
    ("90s", 90, "1m30s"),
    ("5m", 300, "5m0s"),
    ("1h30m", 5400, "1h30m0s"),
    ("720h", 2592000, "720h0m0s"),
    ("0", 0, "0s"),
    ("-1.5h", -5400, "-1h30m0s"),
    ("+.5s", 0.5, "500ms"),
    ("1.s1500us", 1.0015, "1.0015s"),
    ("1500\u03bcs", 0.0015, "1.5ms"),
    ("10\u00b5s1ns", 0.00001, "10\u00b5s"),
]
BAD = ["", "5", "1d", "5 m", "5M", "PT5M", ".s", "1h-5m", "5m\n", "\u0665s"]


@pytest.mark.parametrize(("text", "seconds", "printed"), GOOD)
def test_it_is_read_and_printed_as_in_go(text, seconds, printed):
    assert Duration(text) == timedelta(seconds=seconds)
    assert str(Duration(timedelta(seconds=seconds))) == printed
    assert str(pickle.loads(pickle.dumps(copy.deepcopy(Duration(text))))) == text


@pytest.mark.parametrize("value", [*BAD, "2562048h", 5])
def test_anything_else_is_refused(value):
    with pytest.raises(DecodeError, match=r"every: .*a duration"):
        TimerSpec.from_dict({"every": value})


@given(st.timedeltas(timedelta(days=-100_000), timedelta(days=100_000)))
def test_what_is_printed_reads_back(span):
    assert Duration(str(Duration(span))) == span


def test_only_edited_values_are_spelt_anew():
    spec = TimerSpec.from_dict({"every": "90s", "grace": "90s", "steps": ["60m"]})
    spec = spec.model_copy(deep=True)
    spec.grace *= 2
    spec.steps.append(timedelta(hours=1))
    assert spec.to_dict() == {"every": "90s", "grace": "3m0s", "steps": ["60m", "1h0m0s"]}
    assert TimerSpec(every=timedelta(seconds=1)).to_dict() == {"every": "1s"}
    with pytest.raises(DecodeError, match="least"):
        TimerSpec.from_dict({"least": "1ms"})


def test_a_plain_timedelta_also_reads_gos_spelling():
    stored = {"plain": "720h", "plains": {"a": "1h", "b": "PT2H"}, "either": "5m"}
    spec = TimerSpec.from_dict(stored)
    assert (spec.plain, spec.plains["a"], spec.either) == (timedelta(30), timedelta(hours=1), "5m")
    assert spec.to_dict() == stored
    spec.plain += timedelta(days=1)
    assert spec.to_dict()["plain"] == "P31D"
    for refused in ("7200h", "soon"):
        with pytest.raises(DecodeError, match="plain"):
            TimerSpec.from_dict({"plain": refused})


async def test_the_server_admits_what_the_model_reads(client, namespace):
    await install(client, Timer)
    spec = TimerSpec(steps=[text for text, _, _ in GOOD])
    timer = await client.create(named(Timer, "a", namespace, spec=spec))
    assert timer.spec.to_dict() == spec.to_dict() | {"every": "5m", "grace": "1m30s", "either": ""}
    for text in BAD:
        with pytest.raises(Invalid, match=r"spec\.every"):
            await client.patch(timer, {"spec": {"every": text}})
    for text in ("720h", "P30D", "30 days, 00:00:00"):
        assert (await client.patch(timer, {"spec": {"plain": text}})).spec.plain == timedelta(30)
    with pytest.raises(Invalid, match=r"spec\.plain"):
        await client.patch(timer, {"spec": {"plain": "soon"}})
