"""Lengths of time as Go writes them, such as `90s` and `1h30m`."""

import re
from datetime import timedelta
from fractions import Fraction
from typing import Any, Self

from pydantic_core import core_schema

# Go takes both the micro sign and the Greek letter mu.
_NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6}
_NANOSECONDS |= {"s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_TERM = rf"([0-9]+(\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})"
PATTERN = rf"^[+-]?(0|({_TERM})+)$"
"""It means the same to Python and to the API server."""
_ADVICE = "write a duration such as 15s, 500ms or 1m30s"
_MICROSECOND = timedelta(microseconds=1)


class Duration(timedelta):
    """A `timedelta` that is read and written as Go does: `90s`, `5m`, `1h30m` or `720h`.

    Make one from such a text or from a `timedelta`. `str` gives the text as it came, or else Go's
    own form, such as `1h30m0s`. Arithmetic gives a plain `timedelta`.
    """

    _text: str

    def __new__(cls, value: str | timedelta, /) -> Self:
        if isinstance(value, str):
            microseconds = round(Fraction(nanoseconds(value), 1000))
        elif isinstance(value, timedelta):
            microseconds = value // _MICROSECOND
        else:
            raise TypeError(f'Duration takes a text such as "90s" or a timedelta, not {value!r}')
        self = super().__new__(cls, microseconds=microseconds)
        self._text = str(value) if isinstance(value, str | Duration) else _spelt(microseconds)
        return self

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Duration({self._text!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        def read(value: Any) -> Duration:
            if not isinstance(value, str | timedelta):
                raise ValueError(_ADVICE)
            return cls(value)

        return core_schema.no_info_plain_validator_function(
            read,
            json_schema_input_schema=core_schema.str_schema(pattern=PATTERN),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda value: str(cls(value)),
                return_schema=core_schema.str_schema(),
                when_used="json",
            ),
        )


def nanoseconds(text: str) -> int:
    """The value that Go gives to `text`. Errors do not quote it, since a field may be secret."""
    if not re.fullmatch(PATTERN, text):
        raise ValueError(_ADVICE)
    terms = re.findall(_TERM, text)
    size = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, _, unit in terms)
    value = -size if text.startswith("-") else size
    if not -(2**63) <= value < 2**63:
        raise ValueError("a duration can be at most 2562047h, which is 292 years")
    return value


def _spelt(microseconds: int) -> str:
    sign, size = "-" * (microseconds < 0), abs(microseconds)
    if size < 1000:
        return f"{sign}{size}\u00b5s" if size else "0s"
    if size < 10**6:
        return f"{sign}{_decimal(size, 3)}ms"
    minutes, rest = divmod(size, 60 * 10**6)
    hours = f"{minutes // 60}h" if minutes >= 60 else ""
    return f"{sign}{hours}{f'{minutes % 60}m' if minutes else ''}{_decimal(rest, 6)}s"


def _decimal(number: int, places: int) -> str:
    whole, fraction = divmod(number, 10**places)
    return f"{whole}.{fraction:0{places}}".rstrip("0").rstrip(".")


def seconds(duration: float | timedelta) -> float:
    try:
        return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    except ValueError:
        advice = f"give seconds, a timedelta or ctrlpy.Duration({duration!r})"
        raise ValueError(f"{duration!r} is not a length of time: {advice}") from None
    except TypeError:
        advice = "give seconds or a timedelta"
        raise TypeError(f"{duration!r} is not a length of time: {advice}") from None
