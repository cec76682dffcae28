"""Descriptions from docstrings. Python discards those of attributes, so the source is read."""

import ast
import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import ModuleType


def is_built_in(cls: type) -> bool:
    """Whether the class comes with ctrlpy or pydantic, so that its prose is not the user's."""
    return cls.__module__.startswith(("ctrlpy.api.", "ctrlpy.model.", "pydantic.", "builtins"))


def of_class(cls: type) -> str | None:
    own = (base.__doc__ for base in cls.__mro__ if not is_built_in(base))
    return next((inspect.cleandoc(text) for text in own if text), None)


def of_attribute(cls: type, name: str) -> str | None:
    for base in cls.__mro__:
        if not is_built_in(base) and (module := sys.modules.get(base.__module__)):
            text = _docstrings(module).get(f"{base.__qualname__}.{name}")
            if text:
                return text
    return None


@functools.lru_cache(maxsize=32)
def _docstrings(module: ModuleType) -> dict[str, str]:
    # Once per module: asking for each class's source would parse the module each time.
    try:
        return dict(_walk(_parse(inspect.getsource(module)), ""))
    except (OSError, TypeError, SyntaxError):
        return {}


def _parse(source: str) -> ast.Module:
    # Some releases of Python 3.11 raise SystemError if a collection leads to another parse.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source)
    finally:
        if collecting:
            gc.enable()


def _walk(node: ast.AST, prefix: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ClassDef):
        prefix += f"{node.name}."
        for pair in itertools.pairwise(node.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield prefix + name, inspect.cleandoc(text)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        prefix += f"{node.name}.<locals>."
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield from _walk(child, prefix)
