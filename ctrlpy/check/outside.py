"""The state that an operator keeps outside the cluster."""

import inspect
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Protocol

from ctrlpy.check.errors import CheckError
from ctrlpy.check.messages import Key
from ctrlpy.check.states import OUTSIDE
from ctrlpy.telemetry.tracebacks import describe_error


class OutsideState(Protocol):
    """A system that the operator writes to, such as a database. Either method may be async."""

    def reset(self) -> object:
        """Put the system back as it was at first. This is called before each run."""

    def read(self) -> Mapping[str, object] | Awaitable[Mapping[str, object]]:
        """Its present state in named parts, such as the rows of each table, in any order."""


async def reset_outside(outside: OutsideState | None) -> None:
    if outside is not None:
        await _call(outside, "reset")


async def read_outside(outside: OutsideState | None) -> dict[Key, Any]:
    if outside is None:
        return {}
    if not isinstance(parts := await _call(outside, "read"), Mapping):
        raise CheckError(
            f"read() of the outside state returned {type(parts).__name__}; "
            'return a mapping, such as {"users": rows}'
        )
    return {Key(str(name), group=OUTSIDE): _copy(part) for name, part in parts.items()}


async def _call(outside: OutsideState, method: str) -> object:
    try:
        result = getattr(outside, method)()
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        raise CheckError(
            f"{method}() of the outside state failed: {describe_error(error)}"
        ) from error


def _copy(value: Any) -> Any:
    """As plain data. A driver's row has `keys`, or is a tuple whose columns keep their places."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="surrogateescape")
    if hasattr(value, "keys"):
        return {str(name): _copy(part) for name, part in dict(value).items()}
    if isinstance(value, tuple):
        return {str(column): _copy(part) for column, part in enumerate(value)}
    return [_copy(item) for item in value] if isinstance(value, Iterable) else str(value)
