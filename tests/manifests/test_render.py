import json
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlpy.manifests import ManifestError, load, render
from ctrlpy.model import OwnerReference

HEAD = "apiVersion: v1\nkind: Thing\n"
AWKWARD = [
    "x\nextra: 1",
    "x\n---\napiVersion: v1\nkind: Secret\n",
    '", extra: "',
    "', extra: '",
    "{{ 7 * 7 }} {% raise %}",
    "*alias &anchor !!int # comment",
    "yes",
    "0777",
    "null",
    "",
    "\\n \\1 \\g<0>",
    "\0" + "0\0",
    "<<",
]


@pytest.fixture
def body(tmp_path):
    def body(text, **variables):
        (tmp_path / "t.yaml.j2").write_text(HEAD + text)
        (obj,) = render(tmp_path, variables)
        return {k: v for k, v in obj.to_dict().items() if k not in ("apiVersion", "kind")}

    return body


@pytest.fixture(scope="module")
def every_position(tmp_path_factory):
    folder = tmp_path_factory.mktemp("positions")
    (folder / "_part.j2").write_text("included: {{ v }}\n")
    (folder / "_macros.j2").write_text("{% macro imported(x) %}imported: {{ x }}{% endmacro %}")
    (folder / "_base.j2").write_text(HEAD + "{% block b %}inherited: {{ v }}\n{% endblock %}")
    (folder / "t.j2").write_text("""\
{% extends "_base.j2" %}{% block b %}{{ super() }}
{% from "_macros.j2" import imported %}
{% macro pair(x) %}
a: {{ x }}
b: {{ x }}
{% endmacro %}
{% macro wrap() %}called: {{ caller() }}{% endmacro %}
{% set block %}set: {{ v }}{% endset %}
plain: {{ v }}
double: "{{ v }}"
single: '{{ v }}'
part: <{{ v }}>
flow: [{{ v }}, {k: {{ v }}}]
literal: |-
  {{ v }}
folded: >-
  {{ v }}
indented: |-
  {{ v | indent(2) }}
json: {{ v | tojson }}
safe: {{ v | safe }}
# {{ v }}
macro:
  {{ pair(v) | trim | indent(2) }}
{{ block }}
{% include "_part.j2" %}
{{ imported(v) }}
{% call wrap() %}{{ v }}{% endcall %}
filtered: {% filter replace("@", v) %}@{% endfilter %}
joined: {{ block ~ "" }}
formatted: {% call "{0}".format(v) %}{% endcall %}
{% for x in [[v]] recursive %}{% if x is string %}looped: {{ x }}{% else %}{{ loop(x) }}{% endif %}
{% endfor %}
{% endblock %}
""")
    return folder


def check_every_position(folder, v):
    same = "inherited plain double single literal folded indented json safe set included imported"
    (obj,) = render(folder, {"v": v})
    assert obj.to_dict() == {
        "apiVersion": "v1",
        "kind": "Thing",
        **dict.fromkeys([*same.split(), "called", "filtered", "formatted", "looped"], v),
        "part": f"<{v}>",
        "flow": [v, {"k": v}],
        "macro": {"a": v, "b": v},
        "joined": f"set: {v}",
    }


@pytest.mark.parametrize("value", AWKWARD)
def test_awkward_text_stays_a_value_in_every_position(every_position, value):
    check_every_position(every_position, value)


@settings(max_examples=10)
@given(st.text())
def test_any_text_stays_a_value_in_every_position(every_position, value):
    check_every_position(every_position, value)


@pytest.mark.parametrize("value", [3, 1.5, True, None, [1, "2"], {"a": {"b": "no"}}, "3"])
def test_a_value_that_stands_alone_keeps_its_type(body, value):
    result = body("a: {{ v }}\nb: {{ v | tojson }}\nc: '{{ v | tojson }}'", v=value)
    assert json.dumps(result) == json.dumps({"a": value, "b": value, "c": json.dumps(value)})


def test_a_value_inside_a_string_becomes_text(body):
    text = (
        'a: "{{ n }}"\nb: {{ n }}{{ n }}\nc: --on={{ b }}\nd: !!str {{ n }}\ne: x{{ n if not b }}'
    )
    assert body(text, n=1, b=True) == {"a": "1", "b": "11", "c": "--on=true", "d": "1", "e": "x"}


def test_models_and_filter_results_become_plain_data_and_are_not_shared(body):
    names = ["a"]
    text = "a: {{ ref }}\nb: {{ names | map('upper') }}\nc: &c {{ names }}\nd: *c"
    result = body(text, ref=OwnerReference(api_version="v1"), names=names)
    assert result == {"a": {"apiVersion": "v1"}, "b": ["A"], "c": ["a"], "d": ["a"]}


@pytest.mark.parametrize("config", ["a: 1\nb:\n  c: 2\n", "a: 1\nb:\n  c: 2"])
def test_a_block_scalar_ends_in_one_line_break(body, config):
    text = "a: |\n  {{ v }}\nb: |\n{{ v | indent(2, first=True) }}\n"
    assert body(text, v=config) == dict.fromkeys("ab", "a: 1\nb:\n  c: 2\n")


def test_indent_aligns_a_value_within_embedded_text(body):
    assert body("a: |\n  top:\n    {{ v | indent(4) }}\n", v="x\ny") == {"a": "top:\n  x\n  y\n"}


def test_a_loop_can_make_keys_but_none_can_merge(body):
    text = "m:\n{% for k, x in v.items() %}\n  {{ k }}: {{ x }}\n{% endfor %}"
    value = {"on": 1, "<<": {"a": 1}, "a: b": 2}
    assert body(text, v=value) == {"m": value}


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("a: 1\nb: {{ nope }}", 4, "'nope' is undefined"),
        ("a: {{ [nope] }}", 3, "'nope' is undefined"),
        ("a: {{ [nope] | string }}", 3, "'nope' is undefined"),
        ("a: {{ nope | tojson }}", 3, "'nope' is undefined"),
        ("a: {{ nope | indent }}", 3, "'nope' is undefined"),
        ("{% if nope %}{% endif %}", 3, "'nope' is undefined"),
        ("a: {{ m.nope }}", 3, "no attribute 'nope'"),
        ("a: {{ m[v] }}", 3, r"no attribute \(a value\)"),
        ("a: {{ v.index(m) }}", 3, "TypeError"),
        ("a: {{ v.__class__ }}", 3, "unsafe"),
        ("a: {{ m.clear() }}", 3, "unsafe"),
        ("a: {{ m.items }}", 3, "cannot go into a manifest"),
        ("a: {{ v | nope }}", 3, "No filter named 'nope'"),
        ("\n{% if v %}", 4, "invalid template.*endif"),
        ("a: x{{ m }}", 3, "tojson"),
        ("a: 'x{{ none }}'", 3, "cannot be part of a string"),
        ("a: !!int {{ v }}", 3, "no tag"),
        ("a:\n  <<: {{ m }}", 4, "<< needs a mapping"),
        ("{{ 'kind' }}: {{ v }}", 3, "repeats another key"),
        ("{{ m }}: 1", 3, "a key must be"),
        ("---\n{{ m }}", 3, "expected an object"),
        ("---\nkind: List\nitems: {{ [m] }}", 4, "written out as a list"),
        ("---\nkind: List\nitems: [{{ m }}]", 4, "expected an object"),
        ("---\napiVersion: v1\nkind: {{ 'List' }}\nitems: []", 4, "into a List"),
        ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", 3, "too deeply"),
        ("{% include v %}", 3, "literally"),
        ("{% include '../t.yaml.j2' %}", 3, "no template"),
        ("{% include 't.yaml.j2' %}", 3, "too deeply"),
        ("{% autoescape true %}{% endautoescape %}", 3, "autoescape"),
        ("{% for i in range(9) %}\nk{{ i }}: 1\n{% endfor %}\nb: c: {{ v }}", 6, "invalid YAML"),
        ("{% for i in range(99) %}\nk{{ i }}: {{ v * 99999 }}\n{% endfor %}", 4, "limit"),
    ],
)
def test_a_fault_names_the_template_line_and_no_value(body, text, line, problem):
    secret = "hunter" + "2"
    with pytest.raises(ManifestError, match=rf"t\.yaml\.j2:{line}: .*{problem}") as caught:
        body(text, v=secret, m={"apiVersion": "v1", "kind": secret})
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("text", ["a: 1\nb: {{ nope }}", "a: 1\nb: c: d", "a: 1\n{{ ) }}"])
def test_a_fault_in_an_included_file_names_that_file(body, tmp_path, text):
    (tmp_path / "_part.j2").write_text(text)
    with pytest.raises(ManifestError, match=r"_part\.j2:2: "):
        body("{% include '_part.j2' %}")


def test_only_j2_files_are_templates(tmp_path):
    (tmp_path / "a.yaml").write_text(HEAD + "x: '{{ v }}'")
    (tmp_path / "b.json.j2").write_text('{"apiVersion": "v1", "kind": "T", "x": {{ v }}}')
    (tmp_path / "c.j2").write_text((HEAD + "x: {{ v }}\n").replace("\n", "\r\n"), "utf-16")
    assert [obj["x"] for obj in render(tmp_path, {"v": 1})] == ["{{ v }}", 1, 1]
    assert render(tmp_path / "c.j2", {"v": 2})[0]["x"] == 2
    with pytest.raises(ManifestError, match="render"):
        load(tmp_path)
