from hypothesis import given
from hypothesis import strategies as st

from ctrlpy.model.mergepatch import apply, diff, same

keys = st.sampled_from("abc")
values = st.recursive(
    st.sampled_from([0, 1, False, True, "", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner),
    max_leaves=6,
)
documents = st.dictionaries(keys, values)


@given(documents, documents)
def test_a_diff_turns_one_document_into_the_other(before, after):
    assert same(apply(before, diff(before, after)), after)


@given(documents, documents)
def test_a_diff_names_only_what_changed(before, after):
    changed = {key for key in {*before, *after} if not same(before.get(key), after.get(key))}
    assert diff(before, after).keys() == changed


def test_true_is_not_one_and_null_is_absent():
    assert diff({"a": [1]}, {"a": [True]}) == {"a": [True]}
    assert diff({"a": None}, {"b": None}) == {}
