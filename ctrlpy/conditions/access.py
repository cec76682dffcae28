"""Finding conditions, whether they and the status around them are models or plain dicts."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar, overload

from pydantic import ValidationError

from ctrlpy.conditions.dialects import Dialect, layout
from ctrlpy.model import Condition, Resource, Unstructured
from ctrlpy.model.base import wire_name

_Item_co = TypeVar("_Item_co", covariant=True)
_Item = TypeVar("_Item")


class _HasConditions(Protocol[_Item_co]):
    """A status with a list of conditions."""

    @property
    def conditions(self) -> Sequence[_Item_co] | None: ...


class _Object(Protocol[_Item_co]):
    """An object with such a status."""

    @property
    def status(self) -> _HasConditions[_Item_co] | None: ...


@overload
def get(obj: _Object[_Item], type: str) -> _Item | None: ...
@overload
def get(obj: Resource, type: str) -> Condition | None: ...
def get(obj: Any, type: str) -> Any:
    """The condition of this type, or None. A plain dict is returned as a `Condition`."""
    item = find(items_of(obj), type)
    return Condition.from_dict(item) if isinstance(item, dict) else item


def is_true(obj: Resource, type: str) -> bool:
    """Whether the condition is there with the status True."""
    return bool(read(find(items_of(obj), type), "status") == "True")


def is_false(obj: Resource, type: str) -> bool:
    """Whether the condition is there with the status False. A missing one is Unknown."""
    return bool(read(find(items_of(obj), type), "status") == "False")


def remove(obj: Resource, type: str) -> bool:
    """Removes the condition, and returns whether it was there."""
    items = items_of(obj)
    kept = [item for item in items if read(item, "type") != type]
    removed = len(kept) < len(items)
    items[:] = kept
    return removed


def read(holder: Any, name: str) -> Any:
    """An attribute of a model, dict or None; None where it is absent."""
    if isinstance(holder, dict):
        return holder.get(wire_name(name))
    return None if holder is None else holder.__dict__.get(name)


def find(items: list[Any], type: str) -> Any:
    for item in items:
        if read(item, "type") == type:
            return item
    return None


def status_of(obj: Resource) -> Any:
    return obj.get("status") if isinstance(obj, Unstructured) else obj.__dict__.get("status")


def items_of(obj: Resource) -> list[Any]:
    """The object's own list, or a detached one if it has no conditions."""
    _, typed = layout(type(obj))
    status = status_of(obj)
    if typed:
        return read(status, "conditions") or []
    if status is None or isinstance(status, dict) or hasattr(status, "conditions"):
        items = read(status, "conditions") or []
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return items
    raise TypeError(f"status.conditions of {obj} is not a list of conditions")


def store(obj: Resource, dialect: Dialect, items: list[Any]) -> None:
    status = status_of(obj)
    if isinstance(status, dict):
        status["conditions"] = items
    elif status is not None:
        status.conditions = items
    elif isinstance(obj, Unstructured):
        obj["status"] = {"conditions": items}
    else:
        make: Any = dialect.status or dict
        try:
            status = make(conditions=items)
        except ValidationError:
            raise ValueError(
                f"{obj} has no status yet, and its model requires more than conditions; "
                "assign the status first"
            ) from None
        setattr(obj, "status", status)  # noqa: B010
