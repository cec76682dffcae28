"""Python names for names on the wire. Whatever goes in, a plain identifier comes out."""

import keyword
import re
from collections.abc import Container, Iterable

from ctrlpy.model import Model, Resource

# An attribute with one of these names would hide the type from the annotations after it.
_TYPE_NAMES = frozenset({"bool", "bytes", "datetime", "dict", "float", "int", "list", "str"})
_WORD = re.compile(
    r"""
    IPv[46]
    | [A-Z]{2,}s(?![a-z])               # CIDRs
    | [A-Z]+?(?=V\d|IPv[46])            # API in APIV3
    | [A-Z]+\d*(?![a-z])                # TLS in TLSVerify
    | [A-Z]?[a-z\d]+
    """,
    re.VERBOSE | re.ASCII,
)


def snake_case(name: str) -> str:
    return "_".join(word.lower() for word in _WORD.findall(name))


def pascal_case(name: str) -> str:
    joined = "".join(word[0].upper() + word[1:] for word in _WORD.findall(name))
    return joined if joined[:1].isalpha() else f"X{joined}"


def singular(name: str) -> str:
    for ending, replacement in (("ies", "y"), ("(?<=ss|us|ch|sh)es", ""), ("(?<![siu])s", "")):
        stem, count = re.subn(f"(?<=..){ending}$", replacement, name)
        if count:
            return stem
    return name


def unused(candidates: Iterable[str], taken: Container[str]) -> str:
    """The first candidate that is free, else the last one with a number."""
    name = ""
    for name in candidates:
        if name not in taken:
            return name
    number = 2
    while f"{name}{number}" in taken:
        number += 1
    return f"{name}{number}"


def attribute_name(wire_name: str, base: type[Model], taken: Container[str] = ()) -> str:
    name = snake_case(wire_name)
    if not name[:1].isalpha() or name.startswith(("model_validate", "model_dump")):
        name = f"field_{name}".rstrip("_")
    inherited = hasattr(base, name) or name in base.model_fields
    if base is Resource:
        inherited = inherited or name == "definition"
    if inherited or keyword.iskeyword(name) or name in _TYPE_NAMES:
        name += "_"
    return unused([name], taken)


def needs_alias(attribute: str, wire_name: str) -> bool:
    """Whether `Model` would derive another wire name from the attribute."""
    derive = Model.model_config["alias_generator"]
    return not callable(derive) or derive(attribute) != wire_name
