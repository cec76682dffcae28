"""YAML text to JSON values.

Values are built straight from the parser's events. PyYAML's own composer recurses in C, so deep
nesting would overflow the stack before any limit could be checked.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from ctrlpy.manifests import errors, scalars
from ctrlpy.manifests.errors import ManifestError

# Gets a scalar's text, style ("" if plain) and tag. A result other than None stands in for it.
Intercept = Callable[[str, str, str | None], object]

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
# The pure Python parser ends some of its messages with a piece of the input.
_QUOTED_INPUT = re.compile(r", but (?:found|got) .*|(?<=character) ['\"].*|(?<=handle) ['\"].*")
_BREAKS = "\n\r\x85\u2028\u2029"
_TAG_DIRECTIVE = re.compile(f"%TAG(?<![^{_BREAKS}\ufeff]%TAG)[^{_BREAKS}]*")
_HINTS = {
    r"^ *\t": "must be indented with spaces, not tabs",
    r"(^|:) *\xa0": "has a no-break space in place of a space",
    r"^```": "is a Markdown fence",
    r"^\s*/[/*]": "is a comment in a form that neither JSON nor YAML has",
    r"\{\{": "looks like a template, whose name must end in .j2",
}


class _Anchor(NamedTuple):
    value: Any
    characters: int


def read_yaml(
    text: str,
    source: str,
    intercept: Intercept | None = None,
    *,
    skip_empty: bool = True,
    max_values: int = errors.MAX_VALUES,
) -> Iterator[tuple[int, Any]]:
    """Each document, with the line it starts on."""
    if found := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ManifestError("holds a control character, which YAML forbids", source, line)
    _check_tag_directives(text, source)
    reader = _Reader(text, intercept, max_values)
    try:
        for line, value in reader.documents():
            if value is not None or not skip_empty:
                yield line, value
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except ValueError as error:
        raise ManifestError(str(error), source, reader.line) from None


def _check_tag_directives(text: str, source: str) -> None:
    """The parser searches these for every tag, and copies the prefix that it finds."""
    characters = 0
    for found in _TAG_DIRECTIVE.finditer(text):
        characters += len(found[0])
        if characters > errors.MAX_TAG_DIRECTIVES:
            problem = f"%TAG lines pass the limit of {errors.MAX_TAG_DIRECTIVES:,} characters"
            raise ManifestError(problem, source, text.count("\n", 0, found.start()) + 1)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> ManifestError:
    problem = "invalid YAML: " + _QUOTED_INPUT.sub("", error.problem or "cannot be parsed")
    if "nesting depth" in problem:
        # Newer versions of libyaml look ahead, and may meet their own limit before we meet ours.
        problem = errors.TOO_DEEP
    lines = text.removesuffix("\n").split("\n")
    mark = error.problem_mark
    if error.context_mark and (not mark or mark.line >= len(lines) or "key" in str(error.context)):
        # An unclosed quote or a missing colon is noticed only later; the fault is where it began.
        mark = error.context_mark
    if error.context and problem != errors.TOO_DEEP:
        problem += f" {error.context}"
    if mark is None:
        return ManifestError(problem, source)
    index = min(mark.line, len(lines) - 1)
    return ManifestError(problem + likely_cause(lines, index), source, index + 1)


def likely_cause(lines: list[str], index: int) -> str:
    """A clause that names a common slip at or just above a line, or else nothing."""
    # A fault is often noticed a line or two after its cause.
    for near in range(index, max(index - 3, -1), -1):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, lines[near][:1000]):
                return f"; line {near + 1} {hint}"
    return ""


class _Reader:
    def __init__(self, text: str, intercept: Intercept | None, max_values: int) -> None:
        self._next: Callable[[], Any] = _Parser(text).get_event
        self._intercept = intercept
        self._anchors: dict[str, _Anchor] = {}
        self._event: Any = None
        self._values = 0
        self._max_values = max_values
        self._characters = 0
        self._alias_values = 0

    @property
    def line(self) -> int:
        return int(self._event.start_mark.line) + 1 if self._event else 1

    def documents(self) -> Iterator[tuple[int, Any]]:
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                first = self._next()
                yield first.start_mark.line + 1, self._value(first, 0)

    def _value(self, event: Any, depth: int) -> Any:
        value = self._node(event, depth)
        return scalars.as_value(value) if type(value) in (int, float) else value

    def _node(self, event: Any, depth: int) -> Any:
        self._event = event
        self._values += 1
        if self._values > self._max_values:
            raise ValueError(errors.too_many(self._max_values))
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, depth)
        before = self._characters
        if event.anchor:
            self._anchors.pop(event.anchor, None)
        value: Any
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
        elif depth >= errors.MAX_DEPTH:
            raise ValueError(errors.TOO_DEEP)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors.setdefault(event.anchor, _Anchor(value, self._characters - before))
        return value

    def _scalar(self, event: Any) -> Any:
        text = event.value
        self._characters += len(text)
        stand_in = self._intercept(text, event.style or "", event.tag) if self._intercept else None
        if stand_in is not None:
            return stand_in
        if event.tag:
            return scalars.tagged(text, event.tag)
        return text if event.style else scalars.plain(text)

    def _mapping(self, depth: int) -> dict[Any, Any]:
        # As in Go, whatever comes later wins, be it a repeated key or a merge.
        mapping: dict[Any, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, depth)
            if key == "<<" and _is_merge(event):
                merged = self._value(self._next(), depth)
                for other in reversed(merged) if isinstance(merged, list) else [merged]:
                    if not isinstance(other, dict):
                        raise ValueError("<< needs a mapping, or a list of them, from this file")
                    mapping.update(other)
            elif isinstance(key, dict):
                raise ValueError("a key is a mapping; a template's name must end in .j2")
            else:
                if isinstance(key, int | float | list | None):
                    key = scalars.as_key(key)
                mapping[key] = self._value(self._next(), depth)
        return mapping

    def _alias(self, name: str, depth: int) -> Any:
        # The name stays out of the message: it may be a password that starts with "*".
        if (anchor := self._anchors.get(name)) is None:
            raise ValueError(
                "an alias (*) names no anchor that ends earlier in this document; "
                "quote the value if it is text"
            )
        self._characters += anchor.characters
        if self._characters > errors.MAX_SIZE:
            raise ValueError(f"aliases expand it past the limit of {errors.MAX_SIZE // 2**20} MiB")
        return self._copy(anchor.value, depth)

    def _copy(self, value: Any, depth: int) -> Any:
        """Aliases share nothing, so that an edit in one place never shows in another."""
        self._alias_values += 1
        if self._alias_values > errors.MAX_ALIAS_VALUES:
            raise ValueError(f"aliases expand past the limit of {errors.MAX_ALIAS_VALUES:,} values")
        if not isinstance(value, dict | list):
            return value
        if depth >= errors.MAX_DEPTH:
            raise ValueError(errors.TOO_DEEP)
        if isinstance(value, list):
            return [self._copy(item, depth + 1) for item in value]
        return {key: self._copy(item, depth + 1) for key, item in value.items()}


def _is_merge(event: Any) -> bool:
    if type(event) is not yaml.ScalarEvent:
        return False
    return bool(event.tag == scalars.TAG + "merge" or not (event.tag or event.style))
