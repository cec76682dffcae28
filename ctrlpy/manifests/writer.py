"""Values to YAML that every reader takes the same way.

PyYAML's writer leaves strings such as `y`, `1e3` and `0o7` bare, which Go reads as other types,
and its output depends on whether libyaml is installed.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ctrlpy.manifests import errors, scalars
from ctrlpy.model import Resource
from ctrlpy.model.encoding import encode_value

# Before Python 3.11.5, a possessive group keeps what its last, failed round has consumed.
_BARE = re.compile(r"(?!.*[: ](?![\w./]))[A-Za-z_/][\w./@+=: -]*+", re.ASCII)
_ODD = "\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff"
_NEEDS_ESCAPE = re.compile(f"[{_ODD}]")
_UNFIT_FOR_BLOCK = re.compile(f"[\x00-\x08\x0b-\x1f{_ODD}]|\\A\\s|[ \t](?:\n|\\Z)|\n\n\\Z")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_SIMPLE_KEY = 128


def dump_yaml(value: object) -> str:
    """One YAML document with sorted keys, so that equal values give equal text."""
    try:
        plain = encode_value(value)
    except RecursionError:
        raise ValueError(f"the value is {errors.TOO_DEEP}, or holds itself") from None
    if isinstance(plain, str):
        return _inline(plain) + "\n"
    return "".join(f"{line}\n" for line in _lines(plain, 0))


def dump(objects: Iterable[Resource]) -> str:
    """The objects as a stream of YAML documents, in the order given."""
    if isinstance(objects, Resource):
        raise TypeError(f"dump() takes a list of objects; write dump([obj]) for {objects}")
    return "---\n".join(dump_yaml(obj.to_dict()) for obj in objects)


def _lines(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict | list) and depth >= errors.MAX_DEPTH:
        raise ValueError(f"the value is {errors.TOO_DEEP}")
    if isinstance(value, dict) and value:
        if not all(isinstance(key, str) for key in value):
            raise TypeError("only strings can be keys")
        for key in sorted(value):
            yield from _entry(_inline(key), value[key], depth)
    elif isinstance(value, list) and value:
        for item in value:
            first, *rest = _lines(item, depth + 1)
            yield f"- {first}"
            yield from _indented(rest)
    elif isinstance(value, str) and "\n" in value and not _UNFIT_FOR_BLOCK.search(value):
        yield "|" if value.endswith("\n") else "|-"
        yield from _whole(value).removesuffix("\n").split("\n")
    else:
        yield _inline(value)


def _entry(key: str, value: Any, depth: int) -> Iterator[str]:
    if len(key) > _LONGEST_SIMPLE_KEY:
        yield f"? {key}"
        key = ""
    lines = _lines(value, depth + 1)
    nested = isinstance(value, dict | list) and value
    yield f"{key}:" if nested else f"{key}: {next(lines)}"
    yield from lines if isinstance(value, list) else _indented(lines)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (line and f"  {line}" for line in lines)


def _inline(value: Any) -> str:
    if isinstance(value, str):
        if _BARE.fullmatch(value) and isinstance(scalars.plain(value), str):
            return str(value)
        quoted = json.dumps(_whole(value), ensure_ascii=False)
        return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity or NaN")
        # YAML 1.1 readers other than Go's take an exponent only after a fraction.
        return re.sub(r"^(-?\d)e", r"\1.0e", repr(scalars.as_value(value)))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("an integer does not fit in 64 bits; write it as a string")
    return json.dumps(value)


def _whole(text: str) -> str:
    if _SURROGATE.search(text):
        raise ValueError("a string holds a lone surrogate, which UTF-8 cannot express")
    return text
