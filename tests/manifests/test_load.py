import json
import os
import traceback

import pytest
import yaml

from ctrlpy.manifests import ManifestError, load, parse_yaml, yaml_reader
from tests.upstream import upstream


def manifest(name):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"


def names(path):
    return [obj.name for obj in load(path)]


@pytest.fixture(params=["default", "pure Python"])
def either_parser(request, monkeypatch):
    if request.param == "pure Python":
        monkeypatch.setattr(yaml_reader, "_Parser", yaml.BaseLoader)


def test_a_folder_is_read_by_base_name_then_path(tmp_path):
    for index, name in enumerate(["z/a.yml", "b.YAML", "x/c.json", "y/c.json"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(manifest(f"n{index}"))
    (tmp_path / "README.md").write_text("not a manifest")
    (tmp_path / "._b.yaml").write_bytes(b"\0\5")
    assert names(tmp_path) == ["n0", "n1", "n2", "n3"]


def test_a_mounted_config_map_is_read_once(tmp_path):
    (tmp_path / "..2026_01/sub").mkdir(parents=True)
    (tmp_path / "..2026_01/a.yaml").write_text(manifest("a"))
    (tmp_path / "..2026_01/sub/b.yaml").write_text(manifest("b"))
    (tmp_path / "..data").symlink_to("..2026_01")
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    (tmp_path / "sub").symlink_to("..data/sub")
    (tmp_path / "sub/up").symlink_to(tmp_path)
    assert names(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: None, "holds no"),
        (lambda path: path.touch(), "holds no objects"),
        (lambda path: path.parent.rmdir(), "No such file"),
        (lambda path: path.symlink_to("gone"), "No such file"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"a: 1\nb: \xe9"), ":2: not valid UTF-8"),
        (lambda path: path.write_bytes(b"#" * (2**24 + 1)), "16 MiB"),
    ],
)
def test_what_cannot_be_read_is_an_error_and_never_an_empty_list(tmp_path, make, problem):
    make(tmp_path / "a.yaml")
    with pytest.raises(ManifestError, match=problem):
        load(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings_and_line_ends_do_not_matter(tmp_path, encoding, newline):
    text = manifest("a") + "data:\n  k: |\n    é\n    😀\n"
    (tmp_path / "a.yaml").write_text(text, encoding, newline=newline)
    assert load(tmp_path)[0]["data"] == {"k": "é\n😀\n"}


def test_files_joined_with_their_byte_order_marks_are_read(tmp_path):
    text = f"\ufeff{manifest('a')}---\n\ufeff{manifest('b')}\ufeff---\n{manifest('c')}"
    (tmp_path / "a.yaml").write_text(text)
    assert names(tmp_path) == ["a", "b", "c"]


def test_a_kind_that_merely_ends_in_list_is_an_object(tmp_path):
    (tmp_path / "a.yaml").write_text(manifest("a").replace("ConfigMap", "AllowList"))
    assert names(tmp_path) == ["a"]


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ('a: 1\nb: "hunter2\nc: 1\n', 2, "invalid YAML"),
        ("a: 1\nb: hunter2: x\n", 2, "invalid YAML"),
        ("a:\n\tb: hunter2\n", 2, "not tabs"),
        ("a: 1\nb: *hunter2\n", 2, "alias"),
        ("a: 1\nb: !hunter2!x y\n", 2, "invalid YAML"),
        ("a:\xa0hunter2\nb: 1\n", 2, "line 1 has a no-break space"),
        ("```yaml\na: hunter2\n```\n", 1, "Markdown fence"),
        ('// c\n{\n"a": "hunter2"}', 3, "line 1 is a comment"),
        ("a: &a [*a]\n", 1, "alias"),
        ("a: !!int hunter2\n", 1, "!!int"),
        ("a: !!binary hunter2\n", 1, "base64"),
        ("a: 1\nb: .inf\n", 2, "infinity"),
        ("~: hunter2\n", 1, "a key must be"),
        ("a: {{ hunter2 }}\n", 1, r"\.j2"),
        ("a: 1\nb: hunter2\x01\n", 2, "control character"),
        ("# c\n---\nhunter2\n", 3, "expected an object"),
        (manifest("a") + "---\ndata: hunter2\n", 6, "no apiVersion and no kind"),
        (manifest("a") + "  labels: {a: [hunter2]}\n", 1, "metadata.labels.a"),
        ('{"a": 1}\n{"a":\n "hunter2" "b"}', 3, "invalid JSON"),
    ],
)
def test_a_fault_names_file_and_line_and_no_value(tmp_path, either_parser, text, line, problem):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ManifestError, match=rf"a\.yaml:{line}: .*{problem}") as caught:
        load(tmp_path)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
TOO_MUCH = {
    "flow": ("[" * 500_000, "100 levels"),
    "block": ("- " * 500_000 + "x", "100 levels"),
    "json": ('{"a":' * 500_000, "100 levels"),
    "shallower json": ('{"a":' * 101 + "1" + "}" * 101, "100 levels"),
    "deep by aliases": (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "100 levels"),
    "laughs": (LAUGHS, "aliases expand"),
    "long laughs": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 200}]", "aliases expand"),
    "long tag": (f"%TAG !a! {'x' * 2000}\n---\n!a!b c", "%TAG lines"),
    "many tags": ("".join(f"%TAG !a{n}! x\u2028" for n in range(200)) + "---\na", "%TAG lines"),
    "values": (json.dumps({"a": [0] * 500_000}), "500,000 values"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_input_past_a_limit_is_refused(either_parser, case):
    text, problem = TOO_MUCH[case]
    with pytest.raises(ManifestError, match=problem):
        parse_yaml(text, source="config")


@pytest.mark.parametrize(
    ("kind", "count", "problem"),
    [("A", 50_001, "50,000 objects"), ("A" * 2000, 1, "1,024")],
    ids=range(2),
)
def test_a_list_that_expands_past_a_limit_is_refused(tmp_path, kind, count, problem):
    content = {"apiVersion": "v1", "kind": f"{kind}List", "items": [{}] * count}
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(ManifestError, match=problem):
        load(tmp_path)


def test_aliases_share_nothing(either_parser):
    value = parse_yaml("a: &a {k: [1]}\nb: *a\nc: {<<: *a}", source="config")
    value["a"]["k"].append(2)
    assert value["b"] == value["c"] == {"k": [1]}


def test_a_config_text_is_one_document_or_none():
    assert parse_yaml("\ufeff---\r\na: on\r\n---\r\n", source="config") == {"a": True}
    assert parse_yaml("# nothing\n", source="config") is None
    with pytest.raises(ManifestError, match=r"spec\.config:3: a second document"):
        parse_yaml("a: 1\n---\nb: 2", source="spec.config")


def test_the_antrea_release_manifest_has_42_objects():
    assert len(load(upstream("antrea", "manifests", "antrea.yml"))) == 42
