"""Keeps the values of Secrets out of all that the checker prints."""

import base64
import json
import re
from urllib.parse import unquote, unquote_plus

from ctrlpy.check.links import DIGITS_OF_A_HASH, short_hashes
from ctrlpy.check.messages import Key
from ctrlpy.client.plan import HIDDEN, is_confidential
from ctrlpy.model import GroupVersionKind
from ctrlpy.model.changes import Path

_PIECE = re.compile(r"[\w+/-]{8,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{6,}={0,2}")
_HEX = re.compile(rf"[0-9a-f]{{{DIGITS_OF_A_HASH},}}")
_SHORTEST_INSIDE = 4
"""A shorter value is hidden only where it stands as a word."""


class Secrecy:
    """Knows every value that a Secret has held in any run, since others may hold a copy."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._hashes: set[str] = set()
        """A weak password can be guessed from its hash."""

    def learn(self, value: str) -> None:
        if value.strip() and value not in self._values:
            data = value.encode(errors="surrogateescape")
            encoded = base64.b64encode(data).decode()
            quoted = json.dumps(value)[1:-1], repr(value)[1:-1], repr(data)[2:-1]
            self._values |= {value, value.strip(), encoded, *quoted, *_PIECE.findall(value)}
            self._hashes |= short_hashes(data)

    def scrub(self, text: str) -> str:
        text = _BASE64.sub(lambda word: "\0" if self._is_inside(word[0]) else word[0], text)
        text = _HEX.sub(lambda word: "\0" if self._has_hash(word[0]) else word[0], text)
        readings = "\0".join((text, unquote(text), unquote_plus(text)))
        for value in sorted((v for v in self._values if v in readings), key=len, reverse=True):
            edge = "" if len(value) >= _SHORTEST_INSIDE else r"\w"
            pattern = "".join(map(_also_as_in_a_url, value))
            text = re.sub(rf"(?<!{edge}){pattern}(?!{edge})" if edge else pattern, "\0", text)
        return text.replace("\0", HIDDEN)

    def _is_inside(self, word: str) -> bool:
        """Whether this is the base64 of a text that holds a value, such as `user:password`."""
        digits = word.rstrip("=")
        # Other text may be joined to its front, so the groups of four can begin anywhere.
        parts = (digits[start:] + "A" * (-len(digits[start:]) % 4) for start in range(4))
        decoded = b"\0".join(map(base64.urlsafe_b64decode, parts)).decode(errors="surrogateescape")
        return any(len(value) >= _SHORTEST_INSIDE and value in decoded for value in self._values)

    def _has_hash(self, digits: str) -> bool:
        return any(start in digits for start in self._hashes)

    def show(self, subject: Key, path: Path, value: object) -> str:
        """A value at this place, as it may be printed."""
        kind = GroupVersionKind(subject.group, "", subject.kind)
        if isinstance(value, str) and path and is_confidential(kind, path):
            return HIDDEN
        text = self.scrub(value if isinstance(value, str) else json.dumps(value))
        quoted = isinstance(value, str) and path and text != HIDDEN
        return json.dumps(text, ensure_ascii=False) if quoted else text


def _also_as_in_a_url(character: str) -> str:
    """A pattern. Which characters are percent-encoded is up to the code that makes the URL."""
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogateescape"))
    plus = r"|\+" * (character == " ")
    return f"(?:(?i:{encoded})|{re.escape(character)}{plus})"
