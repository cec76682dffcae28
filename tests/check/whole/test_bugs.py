"""Whole checks of each bug and of its corrected twin. `CHECK_RUNS` says how often a twin runs."""

import os

import pytest

from ctrlpy.testing import check_operator
from tests.check.scenarios import BUGS, HERE, arguments, outside_of

SEEDS = range(int(os.environ.get("CHECK_RUNS", "10")))
pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_is_found(name, tmp_path, monkeypatch):
    outside = outside_of(name, tmp_path, monkeypatch)
    with pytest.raises(AssertionError) as raised:
        check_operator(*arguments(name), flags=["--controllers=buggy"], outside=outside, timeout=10)
    tried, text = BUGS[name]
    stories = str(raised.value).split("\n\n")
    assert any(each.startswith(f"{tried}: ") and text in each for each in stories), raised.value


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_twin_draws_no_finding(seed, name, tmp_path, monkeypatch, capsys):
    outside = outside_of(name, tmp_path, monkeypatch)
    check_operator(*arguments(name), flags=["--controllers=fixed"], outside=outside, seed=seed)
    assert capsys.readouterr().out.startswith("No findings in ")


def test_nothing_that_a_correct_operator_does_is_taken_for_a_bug():
    check_operator(*(HERE / "correct" / name for name in ("everything.py", "1.yaml", "2.yaml")))


def test_a_spent_budget_says_what_it_left_out(capsys):
    check_operator(*arguments("half_made"), flags=["--controllers=buggy"], budget=0.001)
    assert "left out these cases: 1 of 2 for Restart, 2 of 2 for Crash" in capsys.readouterr().out


def test_waivers_take_the_findings_away():
    waive = ["crash", "lost-answer:Service", "drift:Service"]
    check_operator(*arguments("half_made"), flags=["--controllers=buggy"], waive=waive)


def test_a_field_that_never_settles_can_be_waived():
    waive = ["ConfigMap.data.renderedAt"]
    check_operator(*arguments("rendered_at"), flags=["--controllers=buggy"], waive=waive)
