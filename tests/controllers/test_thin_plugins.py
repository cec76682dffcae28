import ast
import importlib
from pathlib import Path

from checks.public import MODULES

SOURCES = sorted((Path(__file__).parents[2] / "controllers").rglob("*.py"))


def test_plugins_use_only_the_public_names_of_ctrlpy():
    imports = [
        (path.name, node.module, alias.name)
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "ctrlpy"
        for alias in node.names
    ]
    assert len(imports) > 100

    def is_public(module, name):
        if module.startswith("ctrlpy.api"):
            return not name.startswith("_")
        listed = module in MODULES and name in importlib.import_module(module).__all__
        return listed or f"{module}.{name}" in MODULES

    assert [each for each in imports if not is_public(*each[1:])] == []


def test_plugins_touch_no_private_attribute_of_another_object():
    found = [
        f"{path.name}:{node.lineno} {node.attr}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and node.attr not in ("_replace", "_asdict")
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    assert found == []


def test_plugins_do_not_take_a_missing_kind_for_a_missing_object():
    """Catching `NotFound` also catches `KindNotServed`, unlike `ignore_not_found` and `find`."""
    found = [
        f"{path.name}:{node.lineno}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name) and node.id == "NotFound"
    ]
    assert found == []
