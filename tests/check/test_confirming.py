"""Further undisturbed runs, which tell a bug from what differs by itself."""

import contextlib
from types import SimpleNamespace
from unittest.mock import MagicMock

from ctrlpy.check import checker
from ctrlpy.check.bench import Order
from ctrlpy.check.messages import Key
from ctrlpy.check.outcomes import Outcome
from ctrlpy.check.states import State
from tests.check.scenarios import HERE


async def test_a_new_difference_is_doubted_even_if_an_earlier_one_was_chance(monkeypatch):
    clock = iter(["at 09:58"] * 2 + ["at 09:59"] * 3 + ["at 10:00"] * 20)

    def run(_bench, _judge, case, _number=0):
        async def play():
            state = State({Key("ConfigMap", "", "a"): {"data": {"made": next(clock)}}})
            return Outcome(case, {1: state, 2: state}, reconciled=1)

        return SimpleNamespace(play=play)

    def open_bench(_order, steps, *_):
        bench = MagicMock(steps=steps, outside=None, started=MagicMock(has_fleet=False))
        return contextlib.nullcontext(bench)

    monkeypatch.setattr(checker, "Run", run)
    monkeypatch.setattr(checker, "open_bench", open_bench)
    steps = [str(HERE / f"steps/{number}.yaml") for number in (1, 2)]
    options = {"flags": [], "budget": 60, "seed": 0, "timeout": 1, "replay": None}
    report = await checker.check(Order(target="a.py", steps=steps, waive=["restart"], **options))
    assert len(report.tried) > 2
    assert not report.findings, report
