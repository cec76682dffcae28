"""Text to documents: one JSON value after another, or a YAML stream."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ctrlpy.manifests import errors, scalars
from ctrlpy.manifests.errors import ManifestError

if TYPE_CHECKING:
    from ctrlpy.manifests.yaml_reader import Intercept

_SPACE = re.compile(r"[ \t\n]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Files joined by `cat` keep their byte order marks, each at the start of a document.
_BYTE_ORDER_MARK = re.compile("(?m)(\\A|^---[ \t]*(?:#.*)?\n|^(?=\ufeff---))\ufeff+")


def parse_yaml(text: str, *, source: str) -> Any:
    """The one YAML or JSON document in `text`, or None if there is none.

    `source` names the text in errors, as in "spec.agentConfig".
    """
    if len(text) > errors.MAX_SIZE:
        raise ManifestError(errors.TOO_LARGE, source)
    found = read_documents(normalize(text), source)
    if len(found) > 1:
        raise ManifestError("a second document starts here; only one fits", source, found[1][0])
    return found[0][1] if found else None


def normalize(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _BYTE_ORDER_MARK.sub(r"\1", text) if "\ufeff" in text else text


def read_documents(text: str, source: str) -> list[tuple[int, Any]]:
    """Each document that is not empty, with the line it starts on."""
    not_json = None
    if text.lstrip().startswith("{"):
        try:
            return list(_read_json(text, source, errors.MAX_VALUES))
        except json.JSONDecodeError as error:
            not_json = error

    from ctrlpy.manifests.yaml_reader import read_yaml

    with _likelier_fault(not_json, source):
        return list(read_yaml(text, source))


def first_document(text: str, source: str, intercept: "Intercept", max_values: int) -> Any:
    """The first document, or None if it is empty. What follows it is not parsed."""
    not_json = None
    if text.lstrip().startswith("{"):
        try:
            return next(_read_json(text, source, max_values))[1]
        except json.JSONDecodeError as error:
            not_json = error

    from ctrlpy.manifests.yaml_reader import read_yaml

    with _likelier_fault(not_json, source):
        found = read_yaml(text, source, intercept, skip_empty=False, max_values=max_values)
        return next(found, (1, None))[1]


@contextmanager
def _likelier_fault(not_json: json.JSONDecodeError | None, source: str) -> Iterator[None]:
    """If YAML fails too, the reader that got further is the one the text was written for."""
    try:
        yield
    except ManifestError as error:
        if not_json and not_json.lineno >= (error.line or 0) and "limit" not in error.problem:
            raise ManifestError(f"invalid JSON: {not_json.msg}", source, not_json.lineno) from None
        raise


def _read_json(text: str, source: str, max_values: int) -> Iterator[tuple[int, Any]]:
    values = 0

    def checked(value: Any, depth: int) -> Any:
        nonlocal values
        values += 1
        if values > max_values:
            raise ValueError(errors.too_many(max_values))
        if isinstance(value, str):
            return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        if not isinstance(value, dict | list):
            return scalars.as_value(value)
        if depth >= errors.MAX_DEPTH:
            raise ValueError(errors.TOO_DEEP)
        if isinstance(value, list):
            return [checked(item, depth + 1) for item in value]
        return {checked(key, depth): checked(item, depth + 1) for key, item in value.items()}

    decoder = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 21 else float(text))
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
            value = checked(value, 0)
        except RecursionError:
            raise ManifestError(errors.TOO_DEEP, source, line) from None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise ManifestError(str(error), source, line) from None
        if value is not None:
            yield line, value
