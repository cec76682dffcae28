"""What a YAML scalar means to kubectl: Go's YAML 1.1 rules, then a trip through JSON.

Failures are ValueErrors whose text holds no part of the scalar.
"""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

TAG = "tag:yaml.org,2002:"
INT64 = range(-(2**63), 2**63)


def _spellings(*words: str) -> list[str]:
    return [form for word in words for form in (word, word.title(), word.upper())]


NULLS = frozenset(_spellings("", "~", "null"))
_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "on", "true"), True),
    **dict.fromkeys(_spellings("n", "no", "off", "false"), False),
    **dict.fromkeys(NULLS),
    **dict.fromkeys(_spellings(".inf", "+.inf"), math.inf),
    **dict.fromkeys(_spellings("-.inf"), -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(
    r"([-+]?)(?:0[bB](?=.)0*+([01]{0,64})|0[oO]?(?=.)0*+([0-7]{0,22})"
    r"|(0|[1-9][0-9]{0,19})|0[xX](?=.)0*+([0-9a-fA-F]{0,16}))"
)
_BASES = {2: 2, 3: 8, 4: 10, 5: 16}
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_FRACTION = re.compile(r"(?!.*_(?![0-9]))\.[0-9][0-9_]*+(?:[eE][-+]?[0-9][0-9_]*+)?")
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def plain(text: str) -> Scalar:
    """The value of an unquoted scalar without a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    if len(text) < 19 and text.isascii() and text.isdigit() and (text[0] != "0" or text == "0"):
        return int(text)
    if text[0] == ".":
        return _finite(text, text) if _FRACTION.fullmatch(text) else text
    digits = text.replace("_", "")
    if digits.startswith(("0b-", "0b+")):
        # Go takes the sign of a binary number on either side of the prefix.
        digits = f"{digits[2]}0b{digits[3:]}"
    if match := _INTEGER.fullmatch(digits):
        group = match.lastindex or 0
        number = int(f"{match[1]}0{match[group]}", _BASES[group])
        if number in INT64 or (not match[1] and number < 2**64):
            return number
    return _finite(digits, text) if _FLOAT.fullmatch(digits) else text


def _finite(digits: str, text: str) -> Scalar:
    number = float(digits)
    return number if math.isfinite(number) else text


def tagged(text: str, tag: str) -> Scalar:
    """The value of a scalar with an explicit tag. An unknown tag leaves it a string."""
    name = tag.removeprefix(TAG)
    if name == "binary":
        try:
            data = base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True)
        except ValueError:
            raise ValueError("a !!binary value is not valid base64") from None
        return data.decode(errors="replace")
    if name not in _TAGGED_TYPES:
        return text
    value = plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"a value does not fit its !!{name} tag")
    return value


def as_value(value: Scalar) -> Scalar:
    """Go writes a whole float without a fraction, so that it reaches the server as an integer."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity or NaN; quote the value if it is text")
        if value.is_integer() and (whole := int(Decimal(repr(value)))) in INT64:
            return whole
    elif isinstance(value, int) and value not in INT64:
        return float(value)
    return value


def as_key(value: object) -> str:
    """JSON has only string keys, so `on:` becomes "true" and `0x10:` becomes "16"."""
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        return _float_key(value)
    raise ValueError("a key must be a string, number or boolean; quote it if it is text")


def _float_key(value: float) -> str:
    """The shortest digits that tell the number apart in single precision, in Go's %g form."""
    if math.isnan(value):
        return ".nan"
    single = _single(value)
    if math.isinf(single):
        return ".inf" if value > 0 else "-.inf"
    # Single precision keeps any six digits, except in the numbers that are closest to zero.
    keeps_six = abs(single) > 1e-37
    if keeps_six and _single(float(short := f"{single:g}")) == single:
        return short
    forms = (f"{single:.{places}e}" for places in range(6 if keeps_six else 0, 9))
    shortest = next(form for form in forms if _single(float(form)) == single)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _single(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)
