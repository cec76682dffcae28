"""Writes YAML documents as a Helm template. Only the nodes defined here become template code."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ctrlpy.manifests import dump_yaml

_NOT_TEXT_TO_HELM = ("{{", "<no value>")
"""The first opens an action. Helm deletes the second from whatever it has rendered."""


@dataclass(frozen=True)
class Expression:
    """A value that this pipeline computes."""

    pipeline: str


@dataclass(frozen=True)
class Lines:
    """Further items of a list or entries of a mapping, which this pipeline gives as YAML."""

    pipeline: str


@dataclass(frozen=True)
class When:
    """A document, an item or an entry's value that is there only if the condition holds."""

    condition: str
    then: object
    otherwise: object = None


def either(condition: str, then: object, otherwise: object) -> object:
    """One tree for both, which has the condition only where they differ. None means absent."""
    if then == otherwise:
        return then
    if isinstance(then, dict) and isinstance(otherwise, dict):
        return {k: either(condition, then.get(k), otherwise.get(k)) for k in then | otherwise}
    if isinstance(then, list) and isinstance(otherwise, list):
        if len(then) == len(otherwise):
            return [either(condition, *pair) for pair in zip(then, otherwise, strict=True)]
        short, long = sorted((then, otherwise), key=len)
        if [item for item in long if item in short] == short:
            in_long = condition if long is then else f"not ({condition})"
            return [item if item in short else When(in_long, item) for item in long]
    if then is None:
        return When(f"not ({condition})", otherwise)
    return When(condition, then, otherwise)


def write(documents: Iterable[object], names: Mapping[str, str]) -> str:
    """`names` has the expression that takes the place of each stand-in, wherever a text has it."""
    writer = _Writer(names)
    return "".join(f"{line}\n" for each in documents for line in writer.node("---", each, ""))


class _Writer:
    """Yields whole lines. Those with only an action render as nothing."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self._stand_in = re.compile(f"({'|'.join(map(re.escape, names))})")

    def node(self, lead: str, value: object, indent: str) -> Iterator[str]:
        """`lead` is what comes before the value: `---`, `-` or a key with its colon."""
        inner = indent if lead == "---" else f"{indent}  "
        if isinstance(value, When):
            yield indent + "{{- if " + value.condition + " }}"
            yield from self.node(lead, value.then, indent)
            if value.otherwise is not None:
                yield indent + "{{- else }}"
                yield from self.node(lead, value.otherwise, indent)
            yield indent + "{{- end }}"
        elif isinstance(value, Lines):
            yield indent + "{{- " + f"{value.pipeline} | trim | nindent {len(indent)}" + " }}"
        elif isinstance(value, dict | list) and value:
            first, *rest = self._members(value, inner)
            if lead == "-" and not first.lstrip().startswith("{{-"):
                yield f"{indent}- {first.lstrip()}"
            else:
                yield from (indent + lead, first)
            yield from rest
        else:
            yield f"{indent}{lead} {self._scalar(value)}"

    def _members(self, value: dict[str, object] | list[object], indent: str) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self.node("-", item, indent)
        else:
            for key in sorted(value):
                yield from self.node(f"{self._scalar(key)}:", value[key], indent)

    def _scalar(self, value: object) -> str:
        if isinstance(value, str) and (
            self._stand_in.search(value) or any(each in value for each in _NOT_TEXT_TO_HELM)
        ):
            parts = filter(None, self._stand_in.split(value))
            terms = (self._names.get(p) or json.dumps(p, ensure_ascii=False) for p in parts)
            value = Expression(f"print {' '.join(terms)}")
        if isinstance(value, Expression):
            return "{{ " + value.pipeline + " | toJson }}"
        return dump_yaml(value).removesuffix("\n")
