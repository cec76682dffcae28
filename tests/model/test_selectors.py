from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy import (
    BadRequest,
    LabelSelector,
    LabelSelectorRequirement,
    Selector,
    SelectorError,
    parse_quantity,
)
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.client.client import backend_of
from ctrlpy.model.selectors import includes
from tests.widgets import named

keys, values = st.sampled_from(["a", "b", "x.io/c"]), st.sampled_from(["", "1", "in"])
requirements = st.builds(
    lambda key, operator, listed: LabelSelectorRequirement(
        key=key, operator=operator, values=listed if operator.endswith("In") else []
    ),
    keys,
    st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]),
    st.lists(values, min_size=1, max_size=3),
)
structures = st.builds(
    lambda labels, terms: LabelSelector(match_labels=labels, match_expressions=terms),
    st.dictionaries(keys, values, max_size=1),
    st.lists(requirements, max_size=2),
)


@given(structures, st.dictionaries(keys, values))
def test_both_forms_mean_what_the_structure_says(structure, labels):
    expected = structure.match_labels.items() <= labels.items()
    for term in structure.match_expressions:
        hit = labels.get(term.key) in term.values if term.values else term.key in labels
        expected &= hit == (term.operator in ("In", "Exists"))
    selector = Selector.parse(structure)
    assert selector.matches(labels) == expected
    assert Selector.parse(str(selector)) == selector


@given(structures, structures, st.dictionaries(keys, values))
def test_a_selector_that_includes_another_matches_all_that_it_does(wide, narrow, labels):
    narrow.match_expressions += wide.match_expressions
    wide, narrow = Selector.parse(wide), Selector.parse(narrow)
    assert not (includes(wide, narrow) and narrow.matches(labels)) or wide.matches(labels)


TEXTS = [
    *("", " ", "a", "!a", "! a", "a=", "a=1", "a == 1", "a!=1", "a!=", "a>1", "a<2", "a>x", "a>"),
    *("a in (1,2)", "a in(1)", "a in ()", "a in (,1)", "a notin (1, x)", "a=1,b", "a=1,!b", "in"),
    *("a=1,", ",a", "a b", "a in 1", "a in (1", "a=(1)", "!a=1", "a=1=2", "-a", "a=-", "x.io/c"),
    *("X.io/c", "a/b/c", "a=" + "x" * 64, "a>-1", "a=1 2", "a in (1 2)"),
]


async def test_strings_are_accepted_and_matched_as_the_server_does(client, namespace):
    sets = [{}, {"a": ""}, {"a": "1"}, {"a": "2", "b": "x"}, {"a": "x", "x.io/c": "1"}]
    for number, labels in enumerate(sets):
        await client.create(named(ConfigMap, f"c{number}", namespace, labels=labels))
    for text in TEXTS:
        try:
            selector = Selector.parse(text)
            ours = [f"c{n}" for n, labels in enumerate(sets) if selector.matches(labels)]
        except SelectorError:
            ours = "refused"
        try:
            path = f"/api/v1/namespaces/{namespace}/configmaps"
            response = await backend_of(client).cluster.connection.request(
                "GET", path, action="list", params={"labelSelector": text}
            )
            theirs = [f"c{n}" for n in range(len(sets)) if b'"c%d"' % n in response.body]
        except BadRequest:
            theirs = "refused"
        assert ours == theirs, text


@pytest.mark.parametrize(
    ("operator", "listed", "message"),
    [
        ("Near", ["a"], "unknown operator"),
        ("In", [], "needs values"),
        ("Exists", ["a"], "takes no"),
    ],
)
def test_a_bad_structure_is_refused(operator, listed, message):
    term = LabelSelectorRequirement(key="k", operator=operator, values=listed)
    with pytest.raises(SelectorError, match=message):
        Selector.parse(LabelSelector(match_expressions=[term]))


@pytest.mark.parametrize(
    ("quantity", "value"),
    [("1500m", "1.5"), ("8Gi", 8 * 2**30), ("1k", 1000), ("1E", 10**18), ("1E3", 1000), (2, 2)],
)
def test_quantities_have_their_value(quantity, value):
    assert parse_quantity(quantity) == Decimal(value)


@pytest.mark.parametrize("quantity", ["", "1K", "1 Gi", "Gi", "1GiB", "1e9999999999"])
def test_what_is_no_quantity_is_refused(quantity):
    with pytest.raises(ValueError, match="quantity"):
        parse_quantity(quantity)
