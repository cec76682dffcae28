import pytest

from ctrlpy import conditions
from ctrlpy.conditions import Fallback
from tests.conditions.models import OLD, Machine, Widget, having, old, wire


def state(obj, type):
    item = conditions.get(obj, type)
    return item.status, item.reason, item.message


def failing(type, severity):
    return old(type, "False", severity=severity, reason=type, message=type.lower())


@pytest.mark.parametrize(
    ("inputs", "options", "expected", "severity"),
    [
        ([failing("A", "Info"), failing("B", "Error")], {}, ("False", "B", "b"), "Error"),
        ([failing("B", "Info"), failing("A", "Info")], {}, ("False", "A", "a"), "Info"),
        (
            [failing("A", "Info"), failing("B", "Info")],
            {"of": ["C", "B", "A"]},
            ("False", "B", "b"),
            "Info",
        ),
        ([old("A", "Unknown"), old("B", "True")], {}, ("True", "", ""), ""),
        ([old("A", "Unknown", reason="A")], {}, ("Unknown", "A", ""), ""),
        ([failing("A", "Info")], {"negative": ["A"]}, ("True", "", ""), ""),
        (
            [failing("A", "Warning"), old("B", "True")],
            {"of": ["A", "B", "C"], "step_counter": True},
            ("False", "A", "1 of 3 completed"),
            "Warning",
        ),
    ],
)
def test_the_worst_severity_decides_the_summary(inputs, options, expected, severity):
    obj = having(Machine, *inputs)
    assert conditions.summarize(obj, **options)
    assert state(obj, "Ready") == expected
    assert conditions.get(obj, "Ready").severity == severity
    assert not conditions.summarize(obj, **options)


def test_a_severity_summary_of_nothing_writes_nothing():
    obj = having(Machine)
    assert not conditions.summarize(obj, of=["A"])
    assert "status" not in obj.to_dict()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"of": ["Good"]}, ("True", "InfoReported", "* Good: fine")),
        (
            {"of": ["Gone", "Good", "Bad"]},
            ("False", "IssuesReported", "* Gone: Condition not yet reported\n* Bad: Broken"),
        ),
        ({"of": ["Good", "Long"]}, ("Unknown", "UnknownReported", "* Long:\n  * one\n  * two")),
        (
            {"of": ["Bad", "Gone"], "negative": ["Bad"], "ignore_missing": ["Gone"]},
            ("True", "InfoReported", ""),
        ),
    ],
)
def test_a_summary_lists_what_is_wrong(options, expected):
    obj = having(
        Widget,
        old("Good", "True", message="fine"),
        old("Bad", "False", reason="Broken"),
        old("Long", "Unknown", message="one\n* two"),
    )
    conditions.summarize(obj, **options)
    assert state(obj, "Ready") == expected


@pytest.mark.parametrize(
    "options", [{}, {"of": ["Ready"]}, {"of": "A"}, {"of": ["A"], "ignore_missing": ["A"]}]
)
def test_a_summary_needs_inputs(options):
    with pytest.raises((ValueError, TypeError), match="summary Ready of Widget a"):
        conditions.summarize(having(Widget), **options)


def test_a_severity_mirror_copies_ready_or_the_fallback_or_nothing():
    obj = having(Machine)
    assert not conditions.mirror(obj, "Child", source=having(Machine))
    conditions.mirror(obj, "Child", source=having(Machine, failing("Ready", "Info")))
    assert wire(obj, "Child") == {**failing("Ready", "Info"), "type": "Child"}
    fallback = Fallback(status="False", reason="Absent", severity="Warning")
    conditions.mirror(obj, "Child", source=None, fallback=fallback)
    assert state(obj, "Child") == ("False", "Absent", "")


def test_a_mirror_keeps_the_time_of_its_source_and_the_generation_of_its_target():
    obj = having(Widget)
    conditions.mirror(obj, "A", source=None, source_type="B")
    assert state(obj, "A") == ("Unknown", "NotYetReported", "Condition B not yet reported")
    source = having(Widget, old("B", "True", reason="Why", observedGeneration=9))
    conditions.mirror(obj, "A", source=source, source_type="B")
    assert wire(obj, "A") == old("A", "True", reason="Why", message="", observedGeneration=3)
    assert wire(obj, "A")["lastTransitionTime"] == OLD


def test_a_mirror_of_a_laxer_dialect_is_still_valid():
    obj = having(Widget)
    conditions.mirror(obj, "A", source=having(Machine, old("A", "Progressing", severity="Info")))
    assert state(obj, "A") == ("Unknown", "NoReasonReported", "")
