"""Comparing two states of one run."""

import pytest

from ctrlpy.check.differences import field_name, left_behind, since_restart
from ctrlpy.check.messages import Key
from ctrlpy.check.states import OUTSIDE, State

KEY = Key("Deployment", "default", "a")
EARLY, LATE = "2026-01-01T10:00:00Z", "2026-01-01T10:00:09Z"


def said(differences):
    return [f"{each.subject.kind} {field_name(each.path)} {each.wording}" for each in differences]


def stamped(uid="1", generation=1, own=EARLY, status=EARLY, template=EARLY):
    content = {
        "metadata": {"uid": uid, "annotations": {"at": own}},
        "spec": {"template": {"at": template}},
        "status": {"at": status},
    }
    return State({KEY: content}, {KEY: generation})


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (stamped(own=LATE, status=LATE, generation=2), []),
        (stamped(template=LATE), ["Deployment spec.template.at changed from {} to {}"]),
        (stamped(status="never"), ["Deployment status.at changed from {} to {}"]),
        (stamped(uid="2"), ["Deployment  was deleted and created again"]),
        (stamped(generation=3), ["Deployment spec was reordered, or changed and changed back"]),
        (State(), ["Deployment  was deleted"]),
    ],
)
def test_a_restart_may_change_only_a_time_that_rolls_nothing(after, expected):
    assert said(since_restart(stamped(), after, lambda key: key)) == expected


def test_only_the_roots_of_what_is_left_behind_are_named():
    def obj(uid, **metadata):
        return {"metadata": {"uid": uid, **metadata}}

    rows, serial = Key("rows", group=OUTSIDE), Key("serial", group=OUTSIDE)
    start = State({Key("Secret", "", "ca"): obj("0"), rows: ["admin"], serial: 1})
    left = {
        Key("App", "", "held"): obj("1", deletionTimestamp=EARLY, finalizers=["x"]),
        Key("Pod", "", "owned"): obj("2", ownerReferences=[{"uid": "1"}]),
        Key("Namespace", "", "made"): obj("3"),
        Key("Role", "made", "inside"): obj("4"),
        Key("Namespace", "", "given"): obj("5"),
        Key("Service", "given", "unowned"): obj("6"),
        rows: ["admin", "shop"],
        serial: 2,
    }
    assert said(left_behind(start, State(start.objects | left), {"5"}, lambda key: key)) == [
        "App  is still being deleted, held by {}",
        "Namespace  is left behind",
        "Service  is left behind",
        "rows [*] still has {}",
    ]
