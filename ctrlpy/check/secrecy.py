"""Keeps the values of Secrets out of all that the checker prints."""

import base64
import json
import re

from ctrlpy.check.messages import Key
from ctrlpy.client.plan import HIDDEN, is_confidential
from ctrlpy.model import GroupVersionKind
from ctrlpy.model.changes import Path

_PIECE = re.compile(r"[\w+/-]{8,}")
_SHORTEST_INSIDE = 4
"""A shorter value is hidden only where it stands as a word."""


class Secrecy:
    """Knows every value that a Secret has held in any run, since others may hold a copy."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def learn(self, value: str) -> None:
        if value.strip() and value not in self._values:
            encoded = base64.b64encode(value.encode(errors="surrogateescape")).decode()
            quoted = json.dumps(value)[1:-1], repr(value)[1:-1]
            self._values |= {value, value.strip(), encoded, *quoted, *_PIECE.findall(value)}

    def scrub(self, text: str) -> str:
        for value in sorted((each for each in self._values if each in text), key=len, reverse=True):
            edge = "" if len(value) >= _SHORTEST_INSIDE else r"\w"
            pattern = re.escape(value)
            text = re.sub(rf"(?<!{edge}){pattern}(?!{edge})" if edge else pattern, "\0", text)
        return text.replace("\0", HIDDEN)

    def show(self, subject: Key, path: Path, value: object) -> str:
        """A value at this place, as it may be printed."""
        kind = GroupVersionKind(subject.group, "", subject.kind)
        if isinstance(value, str) and path and is_confidential(kind, path):
            return HIDDEN
        text = self.scrub(value if isinstance(value, str) else json.dumps(value))
        quoted = isinstance(value, str) and path and text != HIDDEN
        return json.dumps(text, ensure_ascii=False) if quoted else text
