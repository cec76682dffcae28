"""A template's output: the author's text, with a placeholder wherever a value goes.

Only that text is parsed as YAML. Values go in afterwards, so none can shape the document.
"""

import enum
import json
import math
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import PurePath
from typing import Any, NamedTuple

from jinja2 import Undefined

from ctrlpy.manifests import errors, scalars
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.manifests.yaml_reader import read_yaml
from ctrlpy.model import Model
from ctrlpy.model.encoding import encode_value

# Says which template line the text after it came from. It is taken out before parsing.
_LINE_MARK = re.compile("\0([0-9]+)\0")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Place(NamedTuple):
    source: str
    line: int


class RefusalError(Exception):
    """A template does something unsafe or meaningless. The text quotes no value."""


class Json(str):
    """What `tojson` returns: JSON inside a string, and the value itself where it stands alone."""

    value: Any


class _Slot(NamedTuple):
    value: Any
    place: Place
    indented: bool


@dataclass(frozen=True)
class _Scalar:
    """A scalar that holds placeholders."""

    text: str
    style: str


class Output:
    def __init__(self, source: str) -> None:
        self.text = ""
        self._source = source
        self._places: list[Place] = []
        self._slots: list[_Slot] = []
        # Private-use characters are at home in any scalar, and in no anchor or tag.
        self._prefix = f"\ue000{secrets.token_hex(4)}x"
        self._placeholder = re.compile(f"{self._prefix}([0-9]+)\ue001")
        self._values = 0
        self._characters = 0

    def line_mark(self, place: Place) -> str:
        self._places.append(place)
        return f"\0{len(self._places) - 1}\0"

    def placeholder(self, value: object, place: Place, *, indented: bool = False) -> str:
        value = value if isinstance(value, Json) else self.plain(value)
        self._slots.append(_Slot(value, place, indented))
        return f"{self._prefix}{len(self._slots) - 1}\ue001"

    def as_text(self, text: str) -> str:
        """A piece of output as a filter or comparison should see it: with its values in."""
        return self._placeholder.sub(
            lambda found: _spelt(self._slots[int(found[1])].value), _LINE_MARK.sub("", text)
        )

    def plain(self, value: Any, depth: int = 0) -> Any:
        """`value` as JSON data that shares nothing with it."""
        if isinstance(value, Undefined):
            value._fail_with_undefined_error()
        if isinstance(value, enum.Enum | Model | date | PurePath):
            value = encode_value(value)
        self._spend(len(value) if isinstance(value, str) else 0)
        if isinstance(value, str):
            if _SURROGATE.search(value):
                raise RefusalError("a value holds a lone surrogate, which UTF-8 cannot express")
            return str.__str__(value)
        if isinstance(value, float) and not math.isfinite(value):
            raise RefusalError("JSON has no infinity or NaN")
        if isinstance(value, int | float | None):
            return value
        if depth >= errors.MAX_DEPTH:
            raise RefusalError(f"a value is {errors.TOO_DEEP}")
        if isinstance(value, Mapping):
            return {_key(self.plain(k)): self.plain(v, depth + 1) for k, v in value.items()}
        if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
            return [self.plain(item, depth + 1) for item in value]
        raise RefusalError(
            f"a value of type {type(value).__name__} cannot go into a manifest; "
            "give a string, number, boolean, list or mapping"
        )

    def documents(self) -> list[tuple[str, int, Any]]:
        """Each document, still without its values, and the template line it starts on."""
        lines = (self.text.removesuffix("\n") + "\n").split("\n")

        def place(line: int | None) -> Place:
            for index in range(min(line or 1, len(lines)) - 1, -1, -1):
                if found := _LINE_MARK.search(lines[index]):
                    return self._places[int(found[1])]
            return Place(self._source, 1)

        text = _LINE_MARK.sub("", "\n".join(lines))
        try:
            return [(*place(line), doc) for line, doc in read_yaml(text, "", self._intercept)]
        except ManifestError as error:
            raise ManifestError(error.problem, *place(error.line)) from None

    def fill(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.fill(item) for item in node]
        if isinstance(node, dict):
            return self._fill_mapping(node)
        if not isinstance(node, _Scalar):
            return node
        if not node.style and (whole := self._placeholder.fullmatch(node.text)):
            slot = self._slots[int(whole[1])]
            return self._copy(
                slot.value.value if isinstance(slot.value, Json) else slot.value, slot
            )
        return "".join(self._fill_text(node))

    def _intercept(self, text: str, style: str, tag: str | None) -> object:
        if self._prefix not in text:
            return None
        if tag not in (None, scalars.TAG + "str"):
            raise ValueError("a value takes no tag but !!str; convert it with a filter")
        return _Scalar(text, style or ('"' if tag else ""))

    def _fill_mapping(self, node: dict[Any, Any]) -> dict[str, Any]:
        filled = {}
        for key, item in node.items():
            name = key
            if isinstance(key, _Scalar):
                place = self._slots[int(self._placeholder.findall(key.text)[0])].place
                try:
                    name = _key(self.fill(key))
                except RefusalError as error:
                    raise ManifestError(str(error), *place) from None
                if name in node or name in filled:
                    raise ManifestError("a key made from a value repeats another key", *place)
            filled[name] = self.fill(item)
        return filled

    def _fill_text(self, node: _Scalar) -> Iterator[str]:
        end = 0
        text = ""
        for found in self._placeholder.finditer(node.text):
            slot = self._slots[int(found[1])]
            if isinstance(slot.value, dict | list | None):
                problem = "null, a list or a mapping cannot be part of a string"
                raise ManifestError(f"{problem}; use a filter such as tojson", *slot.place)
            text = _spelt(slot.value)
            if slot.indented:
                line = node.text[node.text.rfind("\n", 0, found.start()) + 1 : found.start()]
                text = re.sub("\n(?=.)", "\n" + " " * (len(line) - len(line.lstrip(" "))), text)
            yield node.text[end : found.start()]
            yield self._copy(text, slot)
            end = found.end()
        # A block scalar ends in one line break, and the value may have brought it along.
        if not (node.style in ("|", ">") and node.text[end:] == "\n" and text.endswith("\n")):
            yield node.text[end:]

    def _copy(self, value: Any, slot: _Slot) -> Any:
        try:
            return self.plain(value)
        except RefusalError as error:
            raise ManifestError(str(error), *slot.place) from None

    def _spend(self, characters: int) -> None:
        # A value is counted when it is put out, and again at each place it ends up in.
        self._values += 1
        self._characters += characters
        if self._values > 2 * errors.MAX_VALUES:
            raise RefusalError(f"the output {errors.too_many(errors.MAX_VALUES)}")
        if self._characters > 2 * errors.MAX_SIZE:
            raise RefusalError(f"the output is {errors.TOO_LARGE}")


def _spelt(value: Any) -> str:
    return str.__str__(value) if isinstance(value, str) else json.dumps(value)


def _key(value: Any) -> str:
    if isinstance(value, dict | list | None):
        raise RefusalError("a key must be a string, number or boolean")
    return _spelt(value)
