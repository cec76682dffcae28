import pytest
from hypothesis import given

from ctrlpy.patch.merge import ConditionClash, merge
from tests.model.test_mergepatch import documents


def state(status, time=0):
    return {"type": "A", "status": status, "lastTransitionTime": time}


def holding(condition):
    return {"status": {"conditions": [{"type": "Other"}, *filter(None, [condition])]}}


TRUE, FALSE, UNKNOWN = state("True"), state("False", 1), state("Unknown", 2)
LATER_TRUE, LATER_FALSE = state("True", 9), state("False", 9)


@pytest.mark.parametrize(
    ("before", "after", "latest", "result"),
    [
        (None, TRUE, None, TRUE),
        (None, TRUE, LATER_TRUE, LATER_TRUE),
        (None, TRUE, FALSE, ConditionClash),
        (TRUE, FALSE, TRUE, FALSE),
        (TRUE, FALSE, LATER_FALSE, LATER_FALSE),
        (TRUE, FALSE, LATER_TRUE, ConditionClash),
        (TRUE, FALSE, UNKNOWN, ConditionClash),
        (TRUE, FALSE, None, ConditionClash),
        (TRUE, None, None, None),
        (TRUE, None, LATER_TRUE, None),
        (TRUE, None, FALSE, ConditionClash),
    ],
)
def test_conditions_merge_by_type_and_owned_ones_always_win(before, after, latest, result):
    states = holding(before), holding(after), holding(latest)
    assert merge(*states, owned_conditions=["A"]) == holding(after)
    if result is ConditionClash:
        with pytest.raises(ConditionClash, match="A"):
            merge(*states, owned_conditions=[])
    else:
        assert merge(*states, owned_conditions=[]) == holding(result)


def test_an_owned_condition_that_we_did_not_edit_is_not_reasserted():
    after = {"status": {"conditions": [TRUE, {"type": "B"}]}}
    merged = merge(
        {"status": {"conditions": [TRUE]}}, after, {"status": {"conditions": [FALSE]}}, ["A"]
    )
    assert merged == {"status": {"conditions": [FALSE, {"type": "B"}]}}


def test_removing_our_last_label_or_finalizer_keeps_theirs():
    before = {"metadata": {"labels": {"ours": "1"}, "finalizers": ["ours"]}}
    latest = {
        "metadata": {"labels": {"ours": "1", "theirs": "1"}, "finalizers": ["ours", "theirs"]}
    }
    merged = merge(before, {"metadata": {}}, latest, [])
    assert merged == {"metadata": {"labels": {"theirs": "1"}, "finalizers": ["theirs"]}}


@given(documents, documents)
def test_the_edits_of_one_side_alone_are_the_result(before, edited):
    assert merge(before, edited, before, []) == edited
    assert merge(before, before, edited, []) == edited
