"""Values that fit a CRD's schema, and what the API server makes of a value that it is given."""

import base64
import copy
import functools
import math
import random
import string
import uuid
from datetime import UTC, datetime
from typing import Any

from ctrlpy.codegen.embedded import LIST_KEYS, LIST_TYPE
from ctrlpy.codegen.scalars import QUANTITY_PATTERN, TIMEDELTA_PATTERN, Json
from ctrlpy.codegen.schema import PRESERVE
from ctrlpy.model import duration

_DURATIONS = ["0s", "250ms", "45s", "1m30s", "720h"]
_USUAL = {
    QUANTITY_PATTERN: ["100m", "1.5", "64Mi", "8Gi"],
    duration.PATTERN: _DURATIONS,
    TIMEDELTA_PATTERN: _DURATIONS,
    "email": ["a@example.com", "b.c@example.org"],
    "ipv4": ["192.0.2.1", "198.51.100.20"],
    "ipv6": ["2001:db8::1", "2001:db8::2:3"],
    "uri": ["https://example.com/", "https://example.org/a?b=c"],
}
"""Texts for the patterns and formats that we know."""
KEPT_AT_THE_TOP = ("apiVersion", "kind", "metadata")


class Generator:
    """Sets an optional field with the chance `fullness`. A value is empty or zero with `blanks`."""

    def __init__(self, seed: int, fullness: float, blanks: float) -> None:
        self._random = random.Random(seed)
        self._fullness, self._blanks = fullness, blanks

    def value(self, schema: Json) -> Any:
        choose = self._random.choice
        if schema.get("nullable") and not self._filled():
            return None
        if "enum" in schema:
            return choose(schema["enum"])
        if schema.get("x-kubernetes-int-or-string"):
            return choose([self._integer, self._text])(schema)
        match schema.get("type"):
            case "object":
                return self._object(schema)
            case "array":
                return self._list(schema)
            case "string":
                return self._text(schema)
            case "integer":
                return self._integer(schema)
            case "number":
                return self._number(schema)
            case "boolean":
                return self._filled()
        return choose([self._word(), 7, [self._word()], {self._word(): self._word()}])

    def _filled(self) -> bool:
        return self._random.random() >= self._blanks

    def _size(self, schema: Json, of: str, usual: range) -> int:
        size = self._random.choice(usual) if self._filled() else 0
        return int(min(max(size, schema.get(f"min{of}", 0)), schema.get(f"max{of}", math.inf)))

    def _word(self, length: int = 6) -> str:
        return "".join(self._random.choices(string.ascii_lowercase, k=length))

    def _object(self, schema: Json) -> Json:
        if schema.get("x-kubernetes-embedded-resource"):
            return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._word()}}
        if fields := schema.get("properties"):
            for limits in schema.get("allOf", ()):
                fields = {n: f | limits.get("properties", {}).get(n, {}) for n, f in fields.items()}
            required = schema.get("required", ())
            return {
                name: self.value(field)
                for name, field in fields.items()
                if name in required or self._random.random() < self._fullness
            }
        values = schema.get("additionalProperties", {} if schema.get(PRESERVE) else None)
        if not isinstance(values, dict):
            return {}
        size = self._size(schema, "Properties", range(1, 3))
        return {self._word(): self.value(values) for _ in range(size)}

    def _list(self, schema: Json) -> list[Any]:
        items = [
            self.value(schema["items"]) for _ in range(self._size(schema, "Items", range(1, 4)))
        ]
        if keys := schema.get(LIST_KEYS):
            return list({tuple(map(item.get, keys)): item for item in items}.values())
        return list(dict.fromkeys(items)) if schema.get(LIST_TYPE) == "set" else items

    def _text(self, schema: Json) -> str:
        pattern, form = schema.get("pattern", ""), schema.get("format", "")
        if usual := _USUAL.get(pattern or form):
            return self._random.choice(usual)
        if pattern:
            lengths = schema.get("minLength", 0), schema.get("maxLength", math.inf)
            return self._random.choice(_matching(pattern, *lengths))
        if form in ("date", "date-time"):
            moment = datetime.fromtimestamp(self._random.randrange(2**31), UTC)
            return moment.strftime("%Y-%m-%d" if form == "date" else "%Y-%m-%dT%H:%M:%SZ")
        if form == "uuid":
            return str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        length = self._size(schema, "Length", range(4, 12))
        if form == "byte":
            # The server refuses an empty text of this format.
            return base64.b64encode(self._random.randbytes(max(length // 4, 1) * 3)).decode()
        return self._word(length)

    def _integer(self, schema: Json) -> int:
        step = int(schema.get("multipleOf", 1)) or 1
        least, most = _range(schema)
        first, last = math.ceil(least / step), math.floor(most / step)
        first += bool(schema.get("exclusiveMinimum")) and first * step == least
        last -= bool(schema.get("exclusiveMaximum")) and last * step == most
        if self._filled():
            return self._random.randint(first, max(first, last)) * step
        return min(max(0, first), last) * step

    def _number(self, schema: Json) -> float:
        if "multipleOf" in schema:
            return self._integer(schema)
        return round(self._random.uniform(*_range(schema)), 3)


def _range(schema: Json) -> tuple[float, float]:
    """Without bounds, numbers are those of everyday use."""
    least = schema.get("minimum", 0 if schema.get("maximum", 1) > 0 else schema["maximum"] - 1000)
    return least, schema.get("maximum", max(least, 0) + 1000)


@functools.cache
def _matching(pattern: str, shortest: int, longest: float) -> list[str]:
    from hypothesis import HealthCheck, given, settings, strategies

    found: list[str] = []
    texts = strategies.from_regex(pattern, fullmatch=True, alphabet=string.printable[:95])

    @settings(
        max_examples=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(texts)
    def collect(text: str) -> None:
        found.append(text)

    collect()
    # A text of the wrong length is still a start, which the caller may adjust or pass over.
    return [text for text in found if shortest <= len(text) <= longest] or found


def as_stored(value: Any, schema: Json, *, is_object: bool = True) -> Any:
    """`value` without the fields that the schema does not declare, and with its defaults."""
    if isinstance(value, list) and "items" in schema:
        return [as_stored(item, schema["items"], is_object=False) for item in value]
    if not isinstance(value, dict) or schema.get("type") != "object":
        return value
    fields = schema.get("properties", {})
    others = schema.get("additionalProperties", {} if schema.get(PRESERVE) else None)
    stored = {}
    for name in fields | value:
        field = fields.get(name, others)
        if is_object and name in KEPT_AT_THE_TOP and name in value:
            stored[name] = value[name]
        elif not isinstance(field, dict):
            continue
        elif value.get(name) is not None or (
            name in value and (field.get("nullable") or not field)
        ):
            stored[name] = as_stored(value[name], field, is_object=False)
        elif "default" in field:
            stored[name] = as_stored(copy.deepcopy(field["default"]), field, is_object=False)
    return stored
