"""Values that Go writes and Python's types cannot hold, such as null for a list inside a map.

Each reads as an ordinary value of the declared type, and is written back as it came.
"""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from pydantic_core import to_jsonable_python

from ctrlpy.model.duration import Duration

_BEYOND_PYTHON = re.compile(r"(-0001|0000|10000)-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")


class StandIn:
    def wire_form(self) -> Any:
        """What to write for it. It may need encoding in its turn."""
        raise NotImplementedError


class _NilList(StandIn, list[Any]):
    def wire_form(self) -> Any:
        return list(self) or None


class _NilMap(StandIn, dict[str, Any]):
    def wire_form(self) -> Any:
        return dict(self) or None


class _NilBytes(StandIn, bytes):
    def wire_form(self) -> Any:
        return None


class _Time(StandIn, datetime):
    spelling: str | None

    @classmethod
    def of(cls, moment: datetime, spelling: str | None) -> Self:
        time = cls.combine(moment.date(), moment.time(), UTC)
        time.spelling = spelling
        return time

    def wire_form(self) -> Any:
        # Arithmetic on a stand-in gives this class too, but no spelling.
        return vars(self).get("spelling", datetime.combine(self.date(), self.timetz()))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (*super().__reduce_ex__(protocol), vars(self))


class _Span(StandIn, Duration):
    """Go's spelling, such as `720h`, in a field that is a plain `timedelta`."""

    def wire_form(self) -> Any:
        return str(self)


def stand_in(fault_type: str, value: Any) -> StandIn | None:
    """The stand-in for a value that pydantic refused with this type of error, if there is one."""
    if value is None and fault_type == "datetime_type":
        return _Time.of(datetime.min, None)  # noqa: DTZ901 - it gets a zone
    if value is None:
        nil = {"list_type": _NilList, "dict_type": _NilMap, "bytes_type": _NilBytes}.get(fault_type)
        return nil() if nil else None
    if fault_type == "time_delta_parsing" and isinstance(value, str):
        with contextlib.suppress(ValueError):
            return _Span(value)
    is_time = fault_type.startswith("datetime_") and isinstance(value, str)
    if is_time and _BEYOND_PYTHON.fullmatch(value):
        return _Time.of(datetime.max if value[0] == "1" else datetime.min, value)  # noqa: DTZ901
    return None


def placeholder(value: StandIn) -> Any:
    """JSON of the same type, which holds the stand-in's place during validation."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return to_jsonable_python(value)
    return "" if isinstance(value, bytes) else value
