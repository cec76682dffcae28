import json
from datetime import datetime

import pytest

from ctrlpy import conditions
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Pod
from ctrlpy.model import Unstructured
from tests.conditions.models import OLD, Garden, Machine, Widget, having, old, wire


def types(obj):
    return [item["type"] for item in obj.to_dict()["status"]["conditions"]]


@pytest.mark.parametrize(
    ("kind", "further"),
    [
        (Widget, {"observedGeneration", "message"}),
        (Unstructured, {"observedGeneration", "message"}),
        (Machine, {"severity"}),
        (Garden, {"lastUpdateTime", "message"}),
        (Deployment, {"lastUpdateTime"}),
        (Pod, {"observedGeneration"}),
    ],
)
def test_a_new_condition_has_the_fields_of_its_dialect(kind, further):
    obj = kind() if kind in (Deployment, Pod) else having(kind)
    obj.metadata.generation = 3
    assert conditions.get(obj, "A") is None
    assert conditions.mark_false(obj, "A", reason="Why")
    assert wire(obj, "A").keys() == {"type", "status", "reason", "lastTransitionTime", *further}
    assert len(wire(obj, "A")["lastTransitionTime"]) == len(OLD)
    assert conditions.get(obj, "A").reason == "Why"
    assert conditions.is_false(obj, "A") and not conditions.is_true(obj, "A")
    assert conditions.remove(obj, "A") and not conditions.remove(obj, "A")
    assert not conditions.is_false(obj, "A")


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Widget, {"observedGeneration": 3, "message": ""}),
        (Unstructured, {}),
        (Machine, {"severity": "Error"}),
        (Garden, {"lastUpdateTime": OLD, "message": "", "unknown": 1}),
    ],
)
def test_setting_what_is_so_changes_nothing(kind, fields):
    obj = having(kind, *(old(type, "False", reason="Why", **fields) for type in "ZAM"))
    before = json.dumps(obj.to_dict())
    assert not conditions.mark_false(obj, "A", reason="Why")
    assert json.dumps(obj.to_dict()) == before


@pytest.mark.parametrize("kind", [Widget, Machine, Garden, Unstructured])
def test_reading_and_removing_create_no_status(kind):
    obj = having(kind)
    assert not conditions.is_true(obj, "A") and not conditions.remove(obj, "A")
    assert "status" not in obj.to_dict()


@pytest.mark.parametrize("kind", [Garden, Unstructured])
def test_only_a_new_status_is_a_transition_but_any_change_is_an_update(kind):
    obj = having(kind, old("A", "False", reason="A", message="", lastUpdateTime=OLD, other=1))
    assert conditions.mark(obj, "A", "False", reason="A", codes=["ERR"])
    assert not conditions.mark(obj, "A", "False", reason="A", codes=["ERR"])
    assert wire(obj, "A")["lastTransitionTime"] == OLD != wire(obj, "A")["lastUpdateTime"]
    conditions.mark(obj, "A", "Progressing", reason="A")
    assert wire(obj, "A")["lastTransitionTime"] != OLD
    assert (wire(obj, "A")["codes"], wire(obj, "A")["other"]) == (["ERR"], 1)


@pytest.mark.parametrize("kind", [Machine, Unstructured])
def test_with_severity_any_change_is_a_transition_and_true_is_bare(kind):
    obj = having(kind, old("A", "False", reason="Why", severity="Info"))
    conditions.mark_false(obj, "A", reason="Why", severity="Warning")
    assert wire(obj, "A")["lastTransitionTime"] != OLD
    conditions.mark_true(obj, "A", reason="Fine", message="fine")
    assert wire(obj, "A").keys() == {"type", "status", "lastTransitionTime"}


def test_a_given_time_is_kept_in_utc_and_whole_seconds():
    obj = having(Widget, old("A", "False"))
    time = datetime.fromisoformat("2021-01-01T01:00:00.5+01:00")
    conditions.mark(obj, "A", "True", reason="Why", last_transition_time=time)
    assert wire(obj, "A")["lastTransitionTime"] == "2021-01-01T00:00:00Z"


def test_new_conditions_are_sorted_in_and_others_stay_put():
    obj = having(Widget)
    for type in ["Deleting", "B", "Ready", "Paused", "A", "Available"]:
        conditions.mark_unknown(obj, type, reason="Why")
    assert types(obj) == ["Available", "Ready", "A", "B", "Paused", "Deleting"]
    obj = having(Machine, old("Z", "True"), old("Available", "True"))
    conditions.mark_true(obj, "Ready")
    conditions.mark_false(obj, "Available")
    assert types(obj) == ["Ready", "Z", "Available"]


def test_only_ready_stamps_the_generation_and_only_where_there_is_a_field():
    obj = having(Widget, old("Ready", "True", reason="Why", observedGeneration=3))
    conditions.mark_true(obj, "Other", reason="Why")
    assert obj.status.observed_generation is None
    conditions.mark_true(obj, "Ready", reason="Why")
    assert obj.to_dict()["status"]["observedGeneration"] == 3
    for other in (having(Machine), having(Unstructured)):
        conditions.mark_true(other, "Ready", reason="Why")
        assert other.to_dict()["status"].keys() == {"conditions"}


@pytest.mark.parametrize("character", ["x", "é", "😀", "\udc80"])
def test_an_overlong_message_is_cut_the_same_way_each_time(character):
    obj = having(Widget)
    conditions.mark_false(obj, "A", reason="Why", message=character * 40_000)
    assert 32_760 < len(wire(obj, "A")["message"].encode()) <= 32_768
    assert not conditions.mark_false(obj, "A", reason="Why", message=character * 40_000)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"reason": ""}, "needs a reason"),
        ({"reason": "two words"}, "CamelCase"),
        ({"reason": "Why\n"}, "CamelCase"),
        ({"reason": "W" * 1025}, "CamelCase"),
        ({"type": "Not ready"}, "the type must"),
        ({"status": "true"}, "the status must"),
        ({"status": True}, "are strings"),
        ({"severity": "Info"}, "no field 'severity'"),
        ({"mesage": "x"}, "no field 'mesage'"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, problem):
    obj = having(Widget)
    with pytest.raises((ValueError, TypeError), match=f"Widget a: .*{problem}"):
        conditions.mark(obj, **{"type": "A", "status": "True", "reason": "Why", **options})
    assert obj.status is None


def test_an_object_without_conditions_is_refused():
    with pytest.raises(TypeError, match=r"ConfigMap has no status\.conditions"):
        conditions.mark_true(ConfigMap(), "Ready", reason="Why")
    with pytest.raises(TypeError, match="not a list of conditions"):
        conditions.get(having(Unstructured, "Ready"), "Ready")


def test_the_server_takes_the_longest_reason_and_a_cut_message(sandbox):
    namespace = sandbox.create_namespace()
    sandbox.kubectl("-n", namespace, "create", "pdb", "a", "--selector=a=b", "--min-available=1")
    obj = having(Widget)
    conditions.mark_false(obj, "example.com/A", reason="W" * 1024, message="é" * 40_000)
    patch = json.dumps({"status": obj.to_dict()["status"]}, ensure_ascii=False)
    options = ("--subresource=status", "--type=merge", "-o=json", "-p", patch)
    stored = json.loads(sandbox.kubectl("-n", namespace, "patch", "pdb", "a", *options))
    assert stored["status"]["conditions"] == [wire(obj, "example.com/A")]
