"""The reference's pages, in MyST Markdown, from the code.

Signatures and docstrings come from the source, through griffe, so they read as they were written.
Only ctrlpy is loaded, which leaves out whatever a class inherits from pydantic or `Exception`.
"""

import importlib
import json
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import griffe
import pydantic

import ctrlpy.api
from checks.public import MODULES
from ctrlpy.cli.commands import main as ctrlpy_command

ROOT = Path(__file__).resolve().parent.parent
_Kind = griffe.ParameterKind
_SPECIAL = (
    *("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__len__", "__bool__"),
    *("__contains__", "__getitem__", "__setitem__", "__delitem__"),
)
"""The members with an underscore that say how an object can be used."""


def pages() -> dict[str, str]:
    """Each page's text, by name, in the order of the navigation."""
    package = griffe.load("ctrlpy", search_paths=[ROOT])
    assert isinstance(package, griffe.Module)
    modules = {name: _module(name, package) for name in MODULES}
    return modules | {"kinds": _kinds(), "flags": _flags()}


def _module(path: str, package: griffe.Module) -> str:
    module = _resolved(package.modules_collection[path])
    parts = [f"# `{path}`", f"```{{py:module}} {path}\n```", _prose(module)]
    names: list[str] = pkgutil.resolve_name(path).__all__
    found = {name: _resolved(module.members[name]) for name in sorted(names, key=str.lower)}
    for heading in ("module", "function", "class", "attribute"):
        if chosen := {name: obj for name, obj in found.items() if obj.kind.value == heading}:
            plural = {"class": "Classes", "attribute": "Types and values"}
            parts.append(f"## {plural.get(heading, heading.title() + 's')}")
            for name, obj in chosen.items():
                link = f"- [`{path}.{name}`]({path}.{name}.md)"
                parts.append(link if obj.is_module else _entry(name, obj))
    return "\n\n".join(parts) + "\n"


def _resolved(obj: griffe.Object | griffe.Alias) -> griffe.Object:
    return obj.final_target if isinstance(obj, griffe.Alias) else obj


def _entry(name: str, obj: griffe.Object, *, member: bool = False) -> str:
    body, options = [_prose(obj)], []
    if isinstance(obj, griffe.Class):
        directive, forms = "class", [name]
        if "__init__" in obj.all_members:
            init = _resolved(obj.all_members["__init__"])
            # A model's `__init__` takes its fields, which are listed as members.
            if isinstance(init, griffe.Function) and not (_is_model(obj) or _is_internal(init)):
                forms = [name + _parameters(init)]
                body.append(_prose(init))
        body = [_bases(obj), *body, *(_entry(n, m, member=True) for n, m in _members(obj))]
    elif isinstance(obj, griffe.Function):
        directive = "method" if member else "function"
        forms = [name + _parameters(each) + _returns(each) for each in obj.overloads or [obj]]
        labels = sorted(obj.labels & {"async", "classmethod", "staticmethod"})
        options = [f":{label}:" for label in labels]
        if managers := [str(d.value) for d in obj.decorators if "contextmanager" in str(d.value)]:
            statement = "async with" if "async" in managers[0] else "with"
            options = [option for option in options if option != ":async:"]
            body.append(f"Use it in `{statement}`.")
    else:
        assert isinstance(obj, griffe.Attribute), obj
        is_property = "property" in obj.labels
        directive = "property" if is_property else "attribute" if member else "data"
        forms = [name]
        if obj.annotation and str(obj.annotation) != "TypeAlias":
            options.append(f":type: {json.dumps(str(obj.annotation))}")
        # What `__init__` assigns is no default.
        if obj.value and obj.labels != {"instance-attribute"} and not is_property:
            options.append(f":value: {json.dumps(str(obj.value))}")
    # Overloads are entries of their own. The first is the target of links, the last has the text.
    return "\n\n".join(
        _directive(
            directive,
            form,
            [*options, ":no-index:"] if number > 1 else options,
            body if number == len(forms) else [],
            member,
        )
        for number, form in enumerate(forms, 1)
    )


def _directive(kind: str, signature: str, options: list[str], body: list[str], member: bool) -> str:
    fence = ":" * (4 if member else 5)
    head = "\n".join([f"{fence}{{py:{kind}}} {signature}", *options])
    return "\n\n".join([head, *filter(None, body), fence])


def _members(cls: griffe.Class) -> Iterator[tuple[str, griffe.Object]]:
    """Its own, and those of private bases. A public base lists its own."""
    seen = set()
    listed = {each.path for base in cls.mro() if _is_public(base) for each in (base, *base.mro())}
    for owner in [cls, *(base for base in cls.mro() if base.path not in listed)]:
        for name, member in owner.members.items():
            hidden = name.startswith("_") and name not in _SPECIAL and not _takes_keywords(member)
            if not (hidden or name in seen or name == "model_config" or member.is_alias):
                seen.add(name)
                yield name, _resolved(member)


def _takes_keywords(member: griffe.Object | griffe.Alias) -> bool:
    """Whether this is where the keywords of a subclass's `class` line are declared."""
    return (
        isinstance(member, griffe.Function)
        and member.name == "__init_subclass__"
        and any(each.kind is _Kind.keyword_only for each in member.parameters)
    )


def _is_model(cls: griffe.Class) -> bool:
    return issubclass(pkgutil.resolve_name(cls.path), pydantic.BaseModel)


def _is_public(cls: griffe.Class) -> bool:
    return any(cls.name in pkgutil.resolve_name(path).__all__ for path in MODULES)


def _is_internal(init: griffe.Function) -> bool:
    """It needs an instance of a private class, so only ctrlpy can call it."""
    for parameter in init.parameters:
        if isinstance(parameter.annotation, griffe.ExprName) and not parameter.default:
            path = parameter.annotation.canonical_path
            needed = (
                _resolved(init.modules_collection[path]) if path.startswith("ctrlpy.") else None
            )
            if isinstance(needed, griffe.Class) and not _is_public(needed):
                return True
    return False


def _bases(cls: griffe.Class) -> str:
    private = {base.name for base in cls.mro() if not _is_public(base)}
    names = [str(base).partition("[")[0] for base in cls.bases]
    shown = [f"{{py:class}}`~.{name}`" for name in names if name not in {*private, "Generic"}]
    return f"Extends {', '.join(shown)}." if shown else ""


def _parameters(function: griffe.Function) -> str:
    parameters = list(function.parameters)
    if function.parent and function.parent.is_class and "staticmethod" not in function.labels:
        del parameters[0]
    written: list[str] = []
    previous = None
    for each in parameters:
        if each.name.startswith("_"):
            continue
        if previous is _Kind.positional_only and each.kind is not previous:
            written.append("/")
        if each.kind is _Kind.keyword_only and previous not in (each.kind, _Kind.var_positional):
            written.append("*")
        stars = (
            "*" if each.kind is _Kind.var_positional else "**" * (each.kind is _Kind.var_keyword)
        )
        annotation = f": {each.annotation}" if each.annotation else ""
        default = f" = {each.default}" if each.default and not stars else ""
        written.append(stars + each.name + annotation + default)
        previous = each.kind
    return f"({', '.join(written + ['/'] * (previous is _Kind.positional_only))})"


def _returns(function: griffe.Function) -> str:
    return f" -> {function.returns}" if function.returns else ""


def _prose(obj: griffe.Object) -> str:
    """A docstring is Markdown, but for sections such as `Args:`, which become lists."""
    if obj.docstring is None:
        return ""
    lines: list[str] = []
    in_section = False
    for line in obj.docstring.value.splitlines():
        if heading := re.fullmatch(r"(Args|Attributes|Raises):", line):
            in_section = True
            lines += [f"**{heading[1].replace('Args', 'Arguments')}**", ""]
        elif in_section and (item := re.fullmatch(r" {4}(\S[^:]*): (.*)", line)):
            lines.append(f"- `{item[1]}`: {item[2]}")
        else:
            in_section = in_section and not line[:1].strip()
            lines.append(line)
    return "\n".join(lines)


def _kinds() -> str:
    rows = []
    for found in pkgutil.iter_modules(ctrlpy.api.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"ctrlpy.api.{found.name}")
            classes = {name: getattr(module, name) for name in module.__all__}
            kinds = {name: cls for name, cls in classes.items() if hasattr(cls, "definition")}
            versions = {f"`{cls.definition.gvk.api_version}`" for cls in kinds.values()}
            names = ", ".join(f"`{name}`" for name in sorted(kinds)) or "Only parts of other kinds"
            rows.append(f"| `{found.name}` | {', '.join(sorted(versions))} | {names} |\n")
    return (
        "# Built-in kinds\n\n"
        "Import a kind, or a part of one, from its module in `ctrlpy.api`: "
        "`from ctrlpy.api.core_v1 import Pod, PodSpec`. The fields are Kubernetes' own, "
        "in snake_case.\n\n"
        f"| Module | API version | Kinds |\n|---|---|---|\n{''.join(rows)}"
    )


def _flags() -> str:
    example = [sys.executable, "examples/webhook.py", "--help"]
    operator = subprocess.run(example, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    parts = [
        "# Flags",
        "## An operator",
        "This is the help of [an operator with webhooks](../../examples/webhook.py). "
        "One without them lacks that section, and each plugin adds a section of its own.",
        f"```text\n{operator}```",
        *_commands(ctrlpy_command, "ctrlpy", None),
    ]
    return "\n\n".join(parts) + "\n"


def _commands(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, **command.context_settings)
    context.terminal_width = 80
    yield f"## `{context.command_path}`\n\n```text\n{context.get_help()}\n```"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            if (child := command.get_command(context, each)) and not child.hidden:
                yield from _commands(child, each, context)
