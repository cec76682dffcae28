import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlpy.model.mergepatch import same
from ctrlpy.webhook.jsonpatch import diff

keys = st.sampled_from(["a", "b", "", "x/y", "~1", "0"])
values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=10,
)
objects = st.dictionaries(keys, values, max_size=3)


def patched(document, operations):
    document = copy.deepcopy(document)
    for operation in operations:
        steps = [s.replace("~1", "/").replace("~0", "~") for s in operation["path"].split("/")[1:]]
        holder = document
        for step in steps[:-1]:
            holder = holder[int(step) if isinstance(holder, list) else step]
        last = int(steps[-1]) if isinstance(holder, list) else steps[-1]
        if operation["op"] != "add":
            del holder[last]
        if operation["op"] != "remove" and isinstance(holder, list):
            assert last <= len(holder)
            holder.insert(last, operation["value"])
        elif operation["op"] != "remove":
            holder[last] = operation["value"]
    return document


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(objects, objects)
def test_the_patch_turns_one_object_into_the_other(before, after):
    assert same(patched(before, diff(before, before, after)), after)


def test_what_a_model_only_respells_is_left_alone():
    sent = {"at": "2020-01-01T00:00:00.000Z", "n": 1}
    before = {"at": "2020-01-01T00:00:00Z", "n": 1, "kind": "Added"}
    assert list(diff(sent, before, before | {"n": 2})) == [
        {"op": "replace", "path": "/n", "value": 2}
    ]


def test_an_insertion_does_not_rewrite_what_follows():
    before = {"items": [{"a": 1}, {"a": 2}]}
    after = {"items": [{"a": 0}, *before["items"]]}
    assert list(diff(before, before, after)) == [
        {"op": "add", "path": "/items/0", "value": {"a": 0}}
    ]
