"""The sandbox's kubectl is the reference for what a manifest means."""

import json
import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy.manifests import dump, dump_yaml, load, parse_yaml
from ctrlpy.model import Unstructured
from tests.upstream import upstream

HEAD = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\n"
JSON = '{"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "x": %s}'
SCALARS = """
y Y n N yes Yes YES yEs no NO on On off OFF true True TRUE tRUE false ~ null Null NULL nULL = <<
0 -0 +1 007 0777 0o17 0O17 089 08.5 0x1F 0X1f -0x1f 0b101 -0b11 0b-1 0b+1 1_000 1__0 _1 1_ 0_7 0x_1
1:30 190:20:30 1:30.5 1.0 1. .5 -.5 +.5 .5_0 ._5 1e3 1E3 1e-3 1.5e+3 1e 1e999 .5e999 -0.0 1.10 1.2.3
9223372036854775807 9223372036854775808 -9223372036854775809 18446744073709551616 1e18 1e21 0x 0o8
0xFFFFFFFFFFFFFFFFF 0x1p3 2001-01-01 2001-12-14T21:59:43Z 2001-12-14t21:59:43.10-05:00 inf nan ١٢
""".split()  # noqa: SIM905
KEYS = (
    "on no 1 0x10 010 1.5 1.0 1e3 1e6 123456789.0 0.00001 .inf -.inf .nan 2001-01-01 = 1e60"
    " 1e-45 0.0 1.234567"
)
FILES = {
    "scalars": HEAD + "x:\n" + "".join(f"- {text}\n" for text in SCALARS),
    "keys": HEAD + "x:\n" + "".join(f"- {key}: 1\n" for key in KEYS.split()),
    "tags": HEAD + "x: [!!str 1, !!int '1', !!float 1, !!bool 'y', !!binary aGk=, !x 1, ! 1]",
    "merges": HEAD
    + "a: &a {p: 1, q: 1}\nb: &b {p: 2, r: 2}\nc: {<<: *a, p: 3}\nd: {p: 3, <<: *a}\n"
    + "e: {<<: [*a, *b]}\nf: {'<<': *a}\ng: &a 5\nh: *a\ni: &i [&i 1, *i]\nj: *i",
    "duplicates": HEAD + "x: {a: 1}\nx: {b: 2}\n",
    "no final newline": HEAD + "x: |\n  text",
    "empty documents": f"---\n# c\n---\n{HEAD}---\n\n--- # c\n{HEAD}...\n---\nnull\n",
    "separators": f"{HEAD}---#c\n{HEAD}---\t\n{HEAD}x:\t1\t# c\n---",
    "lists": "apiVersion: v1\nkind: List\nitems:\n- "
    + JSON % 1
    + "\n---\napiVersion: v1\nkind: ThingList\nitems:\n- metadata: {name: b}\n"
    + "---\napiVersion: v1\nkind: List\nitems: []\n",
    "json": JSON % '"\\ud83d\\ude00 \\ud83d \\/"' + JSON % "1e2" + "\n\t" + JSON % ("9" * 30),
    "json then yaml": JSON % 1 + "\n---\n" + HEAD,
    "flow": "{apiVersion: v1, kind: Thing, metadata: {name: a}, x: on}",
}


def kubectl_reads(sandbox, path):
    """Removing an annotation that is absent makes kubectl print the objects as it read them."""
    text = sandbox.kubectl("annotate", "--local", "-o", "json", "-f", path, "absent-")
    objects = []
    while text := text.lstrip():
        obj, end = json.JSONDecoder().raw_decode(text)
        objects.append(obj)
        text = text[end:]
    return objects


def exact(objects):
    """As JSON, since 1 == 1.0 == True in Python. Go prints large floats without a fraction."""
    text = json.dumps(objects)
    data = json.loads(text, parse_int=lambda n: int(n) if -(2**63) <= int(n) < 2**63 else float(n))
    for obj in data:
        obj["metadata"].pop("annotations", None)
    return json.dumps(data, sort_keys=True, indent=1)


def assert_read_alike(sandbox, path):
    ours = [obj.to_dict() for obj in load(path)]
    assert ours
    assert exact(ours) == exact(kubectl_reads(sandbox, path))


@pytest.mark.parametrize("case", FILES)
def test_a_file_is_read_as_kubectl_reads_it(sandbox, tmp_path, case):
    if case in ("json then yaml", "flow"):
        version = json.loads(sandbox.kubectl("version", "--client", "-o", "json"))["clientVersion"]
        if int(version["minor"].rstrip("+")) < 33:
            pytest.skip("this kubectl reads a file that starts with a brace only as JSON")
    (tmp_path / "a.yaml").write_text(FILES[case])
    assert_read_alike(sandbox, tmp_path / "a.yaml")


def test_number_like_scalars_are_read_as_kubectl_reads_them(sandbox, tmp_path):
    rng = random.Random(0)
    pieces = [*"0001789..__+-exXob:E", "0x", "0b", "0o"]
    texts = {"".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(8000)}
    lines = [f"- [{text!r}]\n- {text}\n" for text in sorted(texts) if text[-1] not in ":-"]
    (tmp_path / "a.yaml").write_text(HEAD + "x:\n" + "".join(lines))
    assert_read_alike(sandbox, tmp_path / "a.yaml")


def test_the_antrea_release_manifest_is_read_as_kubectl_reads_it(sandbox):
    assert_read_alike(sandbox, upstream("antrea", "manifests", "antrea.yml"))


def test_kubectl_reads_back_what_is_dumped(sandbox, tmp_path):
    rng = random.Random(0)
    pieces = [*"ab \n\n\t:#-'\"\\é😀\r\x00\x7f\x85\xa0\u2028\ufeff", "---", "..."]
    texts = SCALARS + ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(2000)]
    obj = Unstructured.from_dict(yaml.safe_load(HEAD))
    obj["x"] = [texts, {text: text for text in texts}, {"k" * 2000: {"a": ["b\nc"]}}, [[], {}]]
    obj["y"] = [1e21, 1e-7, 0.1, -(2**63), None, True]
    (tmp_path / "a.yaml").write_text(dump([obj, obj]))
    assert exact(kubectl_reads(sandbox, tmp_path / "a.yaml")) == exact([obj.to_dict()] * 2)


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(-1e15, 1e15)
    | st.text()
    | st.text("a: \n#-"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(VALUES)
def test_a_dumped_value_reads_back_the_same(value):
    text = dump_yaml(value)
    assert parse_yaml(text, source="dump") == yaml.safe_load(text) == value


def test_a_trailing_colon_or_space_is_quoted():
    assert dump_yaml(["a:", "a ", "a: b", "a:b c"]) == '- "a:"\n- "a "\n- "a: b"\n- a:b c\n'


def test_a_dump_is_readable_and_does_not_depend_on_key_order():
    value = {"b": ["y", {"k": "x\nz\n"}], "a": "registry/image:1.0"}
    assert dump_yaml(value) == 'a: registry/image:1.0\nb:\n- "y"\n- k: |\n    x\n    z\n'


@pytest.mark.parametrize("value", [float("nan"), 2**63, "\ud800", {1: 2}])
def test_what_would_not_read_back_is_not_dumped(value):
    with pytest.raises((ValueError, TypeError), match=r"NaN|64 bits|surrogate|keys"):
        dump_yaml(value)
