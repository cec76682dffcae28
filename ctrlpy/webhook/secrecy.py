"""Keeping the values of a Secret under review out of denials and warnings."""

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

_SHORT = 6
"""A value below this length also occurs inside ordinary words, so it counts only as a word."""


def scrub(text: str, secrets: Iterable[Any]) -> str:
    """`text` without the values of these Secrets, which are in wire form."""
    spellings = {s for secret in secrets for value in _values(secret) for s in _spellings(value)}
    patterns = [
        re.escape(spelling) if len(spelling) >= _SHORT else rf"(?<!\w){re.escape(spelling)}(?!\w)"
        for spelling in sorted(spellings, key=len, reverse=True)
        if spelling.strip() and spelling in text
    ]
    return re.sub("|".join(patterns), "[withheld]", text) if patterns else text


def _values(secret: Any) -> Iterator[bytes]:
    for field in ("data", "stringData"):
        values = secret.get(field) if isinstance(secret, dict) else None
        for value in map(str, values.values()) if isinstance(values, dict) else ():
            yield value.encode()
            with contextlib.suppress(ValueError):
                yield base64.b64decode(value, validate=True)


def _spellings(value: bytes) -> Iterator[str]:
    text = value.decode(errors="replace")
    yield from (text, text.strip(), repr(text)[1:-1], json.dumps(text)[1:-1], repr(value)[2:-1])
    yield base64.b64encode(value).decode()
