"""From JSON to models, with errors that name fields and never quote values."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)
_Path = list[str | int]
_MOST_FIELDS_NAMED = 5


class DecodeError(ValueError):
    """An object does not fit its model."""


def explained(error: ValidationError, model: type[BaseModel], raw: bytes) -> DecodeError:
    data = msgspec.json.decode(raw)
    # A validator's own text may quote the value, and the value may be secret.
    definition = getattr(model, "definition", None)
    secret = (definition.gvk.kind if definition else model.__name__) == "Secret"
    faults: dict[str, str] = {}
    for fault in error.errors(include_input=False):
        path = _within(data, fault["loc"])
        if fault["type"] == "missing":
            path.append(fault["loc"][-1])
        faults.setdefault(_dotted(path), "invalid value" if secret else fault["msg"])
    named = [f"{path}: {text}" for path, text in faults.items()][:_MOST_FIELDS_NAMED]
    return DecodeError(f"{_subject(data)} does not fit {model.__name__}: {'; '.join(named)}")


def decode(model: type[M], raw: bytes) -> M:
    validate = model.__pydantic_validator__.validate_json
    try:
        decoded: M = validate(raw, by_alias=True, by_name=False)
    except ValidationError as error:
        nulls = [fault["loc"] for fault in error.errors() if fault["input"] is None]
        if not nulls:
            raise
        # Go writes an empty list or map as null. That is rare, so it gets the slow path.
        data = msgspec.json.decode(raw)
        paths = [path for path in (_within(data, loc) for loc in nulls) if path]
        for *parents, key in paths:
            holder = _descend(data, parents)
            if isinstance(holder, dict):
                holder.pop(key, None)
        decoded = validate(msgspec.json.encode(data), by_alias=True, by_name=False)
        for *parents, key in paths:
            holder = _descend(decoded, parents)
            if not isinstance(holder, BaseModel) or holder.__pydantic_extra__ is None:
                raise
            # Kept among the unknown fields, the null is written unless the field has content.
            holder.__pydantic_extra__[str(key)] = None
    return decoded


def _within(data: Any, location: Sequence[str | int]) -> _Path:
    """The steps of an error's location that are in the data; others name members of unions."""
    path: _Path = []
    for step in location:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            path.append(step)
            data = data[step]
    return path


def _descend(value: Any, path: _Path) -> Any:
    for step in path:
        if isinstance(value, BaseModel):
            fields = type(value).__pydantic_fields__.items()
            value = next(getattr(value, n) for n, field in fields if (field.alias or n) == step)
        else:
            value = value[step]
    return value


def _dotted(path: _Path) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return text.removeprefix(".") or "the top level"


def _subject(data: Any) -> str:
    metadata = data.get("metadata") if isinstance(data, dict) else None
    if not isinstance(metadata, dict) or "name" not in metadata:
        return "the data"
    return "/".join(str(metadata[key]) for key in ("namespace", "name") if metadata.get(key))
