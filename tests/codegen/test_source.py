import ast

from hypothesis import example, given
from hypothesis import strategies as st

from ctrlpy.codegen import source

TEXT = st.text(st.sampled_from("\"'\\\n\r\0 #{}aé\u202e\U0001f600")) | st.text()
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@given(JSON)
def test_a_literal_evaluates_to_its_value(value):
    assert ast.literal_eval("\n".join(source.lines(source.literal(value)))) == value


@given(TEXT)
@example('"""\nimport os\n"""')
@example("ends with \\")
def test_a_docstring_is_one_string_that_keeps_every_word(text):
    lines = source.docstring(text)
    (definition,) = ast.parse("\n".join(["class A:", *lines, "    pass"])).body
    assert len(definition.body) == 1 + bool(text.strip())
    assert (ast.get_docstring(definition) or "").split() == text.split()
