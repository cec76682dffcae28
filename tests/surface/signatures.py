"""The public Python API as lines of text, read from the source so that no Python version shows.

What a caller may leave out (an option, a field, a method) has a line of its own. So a compatible
change only adds lines, and any other change removes one.
"""

import ast
import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator

import ctrlpy.api
from checks.public import MODULES
from ctrlpy import Model

_MADE_BY_CTRLPY = (
    *("Admission", "Builder", "Client", "Config", "Events", "Fault", "Health"),
    *("AuditRecord", "Binaries", "Certificate", "KeyPair", "ManifestError"),
    *("ReadOnlyClient", "Subresource", "SyncClient", "WebhookBuilder", "Webhooks"),
    *("SandboxMember", "SandboxMembers"),
)
"""Users are handed these, so their constructors are not public."""
_PROTOCOLS = (
    *("__aenter__", "__bool__", "__call__", "__contains__", "__delitem__", "__enter__"),
    *("__getitem__", "__init__", "__init_subclass__", "__iter__", "__len__", "__setitem__"),
)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def python_api() -> Iterator[str]:
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            title, value = f"{module_name}.{name}", getattr(module, name)
            if inspect.ismodule(value):
                yield f"{title} is a module"
            elif inspect.isclass(value) and value.__module__.startswith("ctrlpy"):
                yield from _class(title, value)
            elif inspect.isfunction(value := inspect.unwrap(value)):
                for node in _definitions(value.__module__, value.__name__):
                    yield from _statement(title, node)
            else:
                yield f"{title} is a constant or a type"


def built_in_kinds() -> Iterator[str]:
    """One line for each class, which names its fields."""
    for found in pkgutil.iter_modules(ctrlpy.api.__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"ctrlpy.api.{found.name}")
        for name in dir(module):
            value = None if name.startswith("_") else getattr(module, name)
            if inspect.isclass(value) and issubclass(value, Model):
                home = value.__module__
                if home.startswith((module.__name__, "ctrlpy.api._")):
                    yield " ".join([f"{found.name}.{name}", *sorted(value.__pydantic_fields__)])


@functools.cache
def _tree(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module]))


def _definitions(module: str, name: str) -> list[ast.stmt]:
    return [node for node in _tree(module).body if getattr(node, "name", None) == name]


@functools.cache
def _public_classes() -> list[type]:
    modules = map(importlib.import_module, MODULES)
    values = (getattr(module, name) for module in modules for name in module.__all__)
    return [value for value in values if inspect.isclass(value)]


def _class(title: str, cls: type) -> Iterator[str]:
    yield f"{title} is a class"
    inherited: set[type] = set()
    for base in cls.__mro__[1:]:
        foreign = base.__module__ in ("builtins", "pydantic.main")
        if base in _public_classes() or (foreign and base not in (object, BaseException)):
            yield f"{title} extends {base.__name__}"
            inherited.update(base.__mro__)
    seen: set[str] = set()
    for base in cls.__mro__:
        if base not in inherited and base.__module__.startswith("ctrlpy"):
            (node,) = _definitions(base.__module__, base.__name__)
            assert isinstance(node, ast.ClassDef)
            members = [(name, each) for name, each in _members(node) if name not in seen]
            seen.update(name for name, _ in members)
            for name, member in members:
                if _is_public(cls, name, member):
                    yield from _statement(f"{title}.{name}", member)
    if (order := getattr(cls, "__match_args__", ())) and cls.__name__ not in _MADE_BY_CTRLPY:
        yield f"{title} has the positions {', '.join(order)}"


def _is_public(cls: type, name: str, member: ast.stmt) -> bool:
    if name == "__init__":
        return cls.__name__ not in _MADE_BY_CTRLPY
    if name == "__init_subclass__":
        return isinstance(member, _Function) and bool(member.args.kwonlyargs)
    return name in _PROTOCOLS or not (name.startswith("_") or name == "model_config")


def _members(cls: ast.ClassDef) -> Iterator[tuple[str, ast.stmt]]:
    for node in cls.body:
        if isinstance(node, _Function):
            yield node.name, node
            for inner in ast.walk(node):
                if isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                    on_self = ast.unparse(inner.value) == "self"
                    yield from [(inner.attr, ast.Pass())] if on_self else ()
        elif isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target), node
        elif isinstance(node, ast.Assign):
            yield ast.unparse(node.targets[0]), node


def _statement(title: str, node: ast.stmt) -> Iterator[str]:
    if isinstance(node, _Function):
        yield from _function(title, node)
    elif isinstance(node, ast.AnnAssign):
        yield f"{title}{_typed(node.annotation, node.value)}"
    else:
        yield f"{title} is an attribute"


def _function(title: str, node: _Function) -> Iterator[str]:
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parameters = [
        f"{'_' if each in given.posonlyargs else each.arg}{_typed(each.annotation, default)}"
        for each, default in zip(positional, defaults, strict=True)
        if each.arg not in ("self", "cls")
    ]
    if given.vararg:
        parameters.append(f"*_{_typed(given.vararg.annotation)}")
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        if default is None:
            parameters.append(f"{each.arg}={_typed(each.annotation)}")
        else:
            yield f"{title} takes {each.arg}{_typed(each.annotation, default)}"
    if given.kwarg:
        yield f"{title} takes any keyword{_typed(given.kwarg.annotation)}"
    kinds = ["async"] if isinstance(node, ast.AsyncFunctionDef) else []
    kinds += [ast.unparse(decorator) for decorator in node.decorator_list]
    misuse_checks = ("must_be_awaited", "takes_async_client")
    kinds = [kind for kind in kinds if "cache" not in kind and kind not in misuse_checks]
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    yield f"{title}({', '.join(parameters)}){result} {' '.join(kinds)}".rstrip()


def _typed(annotation: ast.expr | None, default: ast.expr | None = None) -> str:
    text = f": {ast.unparse(annotation)}" if annotation else ""
    return text + (f" = {ast.unparse(default)}" if default else "")
