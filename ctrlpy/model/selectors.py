"""Label selectors: the string form, the structured form, and the `Selector` that both become."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from ctrlpy.model.base import Model

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_INTEGER = re.compile(r"[0-9]{1,19}")
_WORD = r"[^\s,()=!<>]"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)(?:
            \s*+(?P<sign>==|!=|=|<|>)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<word>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class SelectorError(ValueError):
    """A selector is not valid."""


class LabelSelectorRequirement(Model):
    """A term of a `LabelSelector`. The operator is In, NotIn, Exists or DoesNotExist."""

    key: str = ""
    operator: str = ""
    values: list[str] = []


class LabelSelector(Model):
    """A selector as a field of an object. `Selector.parse` checks it, and makes it usable."""

    match_labels: dict[str, str] = {}
    match_expressions: list[LabelSelectorRequirement] = []


class _Requirement(NamedTuple):
    """One term of a selector."""

    key: str
    operator: str
    values: tuple[str, ...]

    def holds(self, labels: Mapping[str, str]) -> bool:
        key, operator, values = self
        value = labels.get(key)
        if operator == "In":
            return value in values
        if operator == "NotIn":
            return value not in values
        if operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (operator == "Exists")
        if value is None or not _is_integer(value):
            return False
        return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])

    def __str__(self) -> str:
        key, operator, values = self
        if operator in ("Exists", "DoesNotExist"):
            return key if operator == "Exists" else f"!{key}"
        if len(values) == 1:
            sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator]
            return key + sign + values[0]
        return f"{key} {operator.lower()} ({','.join(values)})"


@dataclass(frozen=True, slots=True)
class Selector:
    """A checked label selector. An empty one is false, and matches everything."""

    _requirements: tuple[_Requirement, ...] = ()

    @classmethod
    def parse(cls, selector: "Labels | None") -> "Selector":
        """Take any form of selector. Raises `SelectorError` if it is not valid."""
        if isinstance(selector, Selector):
            return selector
        if selector is None:
            return cls()
        if isinstance(selector, str):
            return cls._of(_parse_string(selector))
        if isinstance(selector, LabelSelector):
            return cls._of(_parse_structure(selector))
        return cls._of(_requirement(key, "In", [value]) for key, value in selector.items())

    @classmethod
    def _of(cls, requirements: Iterable[_Requirement]) -> Self:
        return cls(tuple(sorted(set(requirements))))

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether an object with these labels is selected."""
        for requirement in self._requirements:  # noqa: SIM110 - twice as fast as all()
            if not requirement.holds(labels):
                return False
        return True

    def __bool__(self) -> bool:
        return bool(self._requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self._requirements))

    def __repr__(self) -> str:
        return f"Selector.parse({str(self)!r})"


Labels: TypeAlias = str | Mapping[str, str] | LabelSelector | Selector
"""A selector in any form: `"env in (a,b)"`, `{"env": "a"}`, or a `LabelSelector`."""


def _parse_string(text: str) -> Iterable[_Requirement]:
    position, more = 0, bool(text.strip())
    while more:
        term = _TERM.match(text, position)
        if not term:
            raise SelectorError(
                f"cannot read the selector {text!r} from character {position + 1}; write terms "
                "like k=v, k!=v, k in (a,b), k notin (a,b), k, !k or k>1, joined by commas"
            )
        if term["absent"]:
            yield _requirement(term["absent"], "DoesNotExist", [])
        elif term["sign"]:
            yield _requirement(term["key"], _OPERATORS[term["sign"]], [term["value"]])
        elif term["word"]:
            values = [value.strip() for value in term["values"].split(",")]
            yield _requirement(term["key"], _OPERATORS[term["word"]], values)
        else:
            yield _requirement(term["key"], "Exists", [])
        position, more = term.end(), bool(term["end"])


def _parse_structure(selector: LabelSelector) -> Iterable[_Requirement]:
    for key, value in selector.match_labels.items():
        yield _requirement(key, "In", [value])
    for term in selector.match_expressions:
        if term.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise SelectorError(
                f"unknown operator {term.operator!r} for label {term.key!r}; "
                "use In, NotIn, Exists or DoesNotExist"
            )
        if bool(term.values) != (term.operator in ("In", "NotIn")):
            need = "takes no values" if term.values else "needs values"
            raise SelectorError(f"operator {term.operator} for label {term.key!r} {need}")
        yield _requirement(term.key, term.operator, term.values)


def _requirement(key: str, operator: str, values: list[str]) -> _Requirement:
    if not _KEY.fullmatch(key):
        raise SelectorError(f"{key!r} is not a valid label key")
    for value in values:
        if not isinstance(value, str) or not _VALUE.fullmatch(value):
            raise SelectorError(f"{value!r} is not a valid value for label {key!r}")
        if operator in ("Gt", "Lt") and not _is_integer(value):
            raise SelectorError(f"label {key!r} can be compared only with a whole number")
    return _Requirement(key, operator, tuple(sorted(set(values))))


def _is_integer(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and int(text) < 2**63


def requirements(selector: Selector) -> tuple[_Requirement, ...]:
    """The terms of a selector. An object matches if it meets them all."""
    return selector._requirements


def includes(wide: Selector, narrow: Selector) -> bool:
    """True only if `wide` matches everything that `narrow` matches."""
    return all(each in narrow._requirements for each in wide._requirements)
