"""Python source for models, laid out as ruff would at 100 columns.

Text from a schema reaches the source only through `literal` and `docstring`, which escape it, or
as a name made by `ctrlpy.codegen.names`.
"""

import re
import sys
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

WIDTH = 100
INDENT = "    "


@dataclass(frozen=True)
class Brackets:
    """Items on one line if they fit, else one per line with the trailing comma that ruff keeps."""

    opening: str
    items: tuple["Expression", ...]
    closing: str

    def __str__(self) -> str:
        return f"{self.opening}{', '.join(map(str, self.items))}{self.closing}"


Expression: TypeAlias = str | Brackets


def lines(expression: Expression, *, indent: str = "", after: str = "") -> list[str]:
    flat = f"{indent}{expression}{after}"
    if len(flat) <= WIDTH or isinstance(expression, str) or not expression.items:
        return [flat]
    inner = [line for e in expression.items for line in lines(e, indent=indent + INDENT, after=",")]
    return [indent + expression.opening, *inner, indent + expression.closing + after]


def _prefixed(prefix: str, expression: Expression) -> Expression:
    if isinstance(expression, str):
        return prefix + expression
    return Brackets(prefix + expression.opening, expression.items, expression.closing)


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def literal(value: Any) -> Expression:
    """The Python literal for a JSON value."""
    if isinstance(value, str):
        quote = "'" if value.count('"') > value.count("'") else '"'
        return quote + _escaped(value).replace(quote, "\\" + quote) + quote
    if isinstance(value, Mapping):
        pairs = (_prefixed(f"{literal(key)}: ", literal(item)) for key, item in value.items())
        return Brackets("{", tuple(pairs), "}")
    if isinstance(value, list):
        return Brackets("[", tuple(map(literal, value)), "]")
    if value is None or type(value) in (bool, int, float):
        return repr(value).replace("e+", "e")
    raise ValueError(f"{value!r} is not a JSON value")


def keywords(values: Mapping[str, Any]) -> tuple[Expression, ...]:
    return tuple(_prefixed(f"{name}=", literal(value)) for name, value in values.items())


def call(function: str, /, *arguments: Any, **named: Any) -> Brackets:
    return Brackets(f"{function}(", (*map(literal, arguments), *keywords(named)), ")")


def docstring(text: str) -> list[str]:
    """The lines of an indented docstring; none for blank text."""
    rows = [
        row
        for line in text.strip().splitlines()
        for row in textwrap.wrap(" ".join(line.split()), WIDTH - 10, break_long_words=False) or [""]
    ]
    if not rows:
        return []
    body = "\n".join(
        "".join(c if c.isprintable() and c != "\\" else _escaped(c) for c in row) for row in rows
    )
    # No quote may touch another one, the docstring's own included.
    body = re.sub(r'\A"|"(?=")|"\Z', r"\\x22", body)
    ending = '\n"""' if len(rows) > 1 else '"""'
    return textwrap.indent(f'"""{body}{ending}', INDENT).split("\n")


@dataclass
class Attribute:
    name: str
    type: str
    default: str | None = None
    markers: list[Expression] = field(default_factory=list)
    description: str = ""

    def lines(self) -> list[str]:
        return self._declaration() + docstring(self.description)

    def _declaration(self) -> list[str]:
        assignment = "" if self.default is None else f" = {self.default}"
        if self.markers:
            annotated = Brackets(f"{self.name}: Annotated[", (self.type, *self.markers), "]")
            return lines(annotated, indent=INDENT, after=assignment)
        head = f"{INDENT}{self.name}: {self.type}"
        if len(head + assignment) <= WIDTH:
            return [head + assignment]
        if self.type.endswith(" | None") and len(f"{head} = (") > WIDTH:
            return [f"{INDENT}{self.name}: (", INDENT * 2 + self.type, f"{INDENT}){assignment}"]
        wrapped = [f"{head} = (", f"{INDENT * 2}{self.default}", f"{INDENT})"]
        if self.default not in (None, "[]", "{}") and max(map(len, wrapped)) <= WIDTH:
            return wrapped
        return [f"{head}{assignment}  # fmt: skip"]


@dataclass
class Class:
    name: str
    attributes: list[Attribute]
    identity: dict[str, Any] = field(default_factory=dict)
    """The class keywords of a `Resource`; empty for a plain `Model`."""
    decorators: list[Brackets] = field(default_factory=list)
    description: str = ""

    @property
    def base(self) -> str:
        return "Resource" if self.identity else "Model"

    def source(self) -> str:
        head = [line for marker in self.decorators for line in lines(_prefixed("@", marker))]
        bases = Brackets(f"class {self.name}(", (self.base, *keywords(self.identity)), ")")
        body = docstring(self.description)
        spaced = bool(body)
        for attribute in self.attributes:
            body += [""] * spaced + attribute.lines()
            spaced = bool(attribute.description.strip())
        return "\n".join([*head, *lines(bases, after=":"), *(body or [f"{INDENT}pass"])])

    def names_used(self) -> set[str]:
        """Every name that the class needs to have in scope."""
        used = {self.base}
        markers: list[Expression] = list(self.decorators)
        for attribute in self.attributes:
            used.update(re.findall(r"\w+", attribute.type))
            used.update(["Annotated"] if attribute.markers else [])
            markers += attribute.markers
        return used | {str(marker).partition("(")[0] for marker in markers}


def _import_block(imports: Mapping[str, set[str]], modules: Iterable[str]) -> str:
    block = []
    for name in sorted(modules):
        members = sorted(imports[name], key=lambda m: (m[0].islower(), not m.isupper(), m.lower()))
        flat = f"from {name} import {', '.join(members)}"
        wrapped = Brackets(f"from {name} import (", tuple(members), ")")
        block += [flat] if len(flat) <= WIDTH else lines(wrapped)
    return "\n".join(block)


def assignment(target: str, value: Any) -> str:
    return "\n".join(lines(_prefixed(f"{target} = ", literal(value))))


def exports(names: Iterable[str]) -> str:
    return assignment("__all__", sorted(names, key=lambda name: (not name.isupper(), name)))


def module(header: str, classes: list[Class], origins: Mapping[str, str], *, public: bool) -> str:
    """A whole module. `origins` says where to import each name that `classes` do not define."""
    defined = {cls.name for cls in classes}
    imports: dict[str, set[str]] = {}
    for name in {name for cls in classes for name in cls.names_used()} - defined:
        if name in origins:
            imports.setdefault(origins[name], set()).add(name)
    standard = {name for name in imports if name in sys.stdlib_module_names}
    own = {name for name in imports if name.startswith("ctrlpy")}
    groups = (standard, imports.keys() - standard - own, own)
    top = [header, *(_import_block(imports, group) for group in groups if group)]
    if public:
        top.append(exports(defined))
    return "\n\n\n".join(["\n\n".join(top), *(cls.source() for cls in classes)]) + "\n"
