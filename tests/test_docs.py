import ast
import builtins
import re
import symtable
import sys
import types
from urllib.parse import unquote

import pytest

from tests.pages import FENCE, PAGES, ROOT, blocks, write_files

DEFINITIONS = (
    *(ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef),
    *(ast.Assign, ast.AnnAssign, ast.Assert, ast.If),
)
PYTHON = [
    pytest.param(page, line, text, id=f"{page.relative_to(ROOT)}:{line}")
    for page in PAGES
    for language, line, text in blocks(page)
    if language == "python"
]


def undefined_names(text):
    top = symtable.symtable(text, "block", "exec")
    defined = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    used, tables = set(), [top]
    while tables:
        table = tables.pop()
        used |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        tables += table.get_children()
    return {name for name in used - defined - set(dir(builtins)) if not name.startswith("__")}


def is_whole_module(text):
    """Not a fragment, and not a script: one with a top-level call or `with` would do things."""
    try:
        compile(text, "block", "exec")
    except SyntaxError:
        return False
    body = ast.parse(text).body
    return all(isinstance(node, DEFINITIONS) for node in body) and not undefined_names(text)


@pytest.fixture
def module(monkeypatch, tmp_path):
    """An empty module, in a place where no cluster is configured."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "block", types.ModuleType("block"))
    return sys.modules["block"]


@pytest.mark.parametrize(("page", "line", "text"), PYTHON)
def test_a_python_block_compiles_and_imports(page, line, text, module, tmp_path):
    tree = ast.parse("\n" * (line - 1) + text, str(page))
    compile(tree, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if is_whole_module(text):
        write_files(page, tmp_path)
    else:
        tree.body = [
            node
            for node in tree.body
            if isinstance(node, ast.Import | ast.ImportFrom) and " ctrlpy" in ast.unparse(node)
        ]
    exec(compile(tree, str(page), "exec"), vars(module))


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("import os\nclass A:\n    def f(self) -> int:\n        return len(os.sep)", True),
        ("def f():\n    return widget", False),
        ("import os\nx = await os.sep", False),
        ("import os\nos.getcwd()", False),
    ],
)
def test_whole_modules_are_told_from_fragments_and_scripts(text, whole):
    assert is_whole_module(text) == whole


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if ":" not in path and not (
            target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))
        ):
            broken.append(link)
    assert broken == []
