"""From JSON to models, with errors that name fields and never quote values."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError

from ctrlpy.model.standins import StandIn, placeholder, stand_in
from ctrlpy.model.tolerance import Fit, demanded_fit, tolerant_validator
from ctrlpy.telemetry.tracebacks import SelfExplanatory

M = TypeVar("M", bound=BaseModel)
Path: TypeAlias = tuple[str | int, ...]
_MOST_FIELDS_NAMED = 5
_MOST_READINGS = 64


class DecodeError(ValueError, SelfExplanatory):
    """An object does not fit its model."""


class _Misfit(Exception):
    def __init__(self, faults: dict[Path, str]) -> None:
        self.faults = faults


def decode(model: type[M], raw: bytes) -> M:
    """Raises `DecodeError` unless the data fits as well as `tolerating` demands."""
    try:
        try:
            return _read(model, raw, Fit.EXACT)
        except Exception:
            # A validator may refuse a value with any exception.
            if (fit := demanded_fit.get()) is Fit.EXACT:
                raise
        return _read(model, raw, fit)
    except _Misfit as misfit:
        raise _explained(misfit.faults, model, raw) from None


def misfits(model: type[BaseModel], data: Mapping[str, Any], fit: Fit) -> list[Path]:
    """The paths at which `data` fits `model` less well than `fit` says."""
    try:
        _read(model, msgspec.json.encode(data), fit)
    except _Misfit as misfit:
        return list(misfit.faults)
    except Exception:
        # pydantic does not say where a validator raised something other than a ValueError.
        return [()]
    return []


def _read(model: type[M], raw: bytes, fit: Fit) -> M:
    try:
        # Fit.ANY would let a null through unseen, where it should become the field's default.
        return _validate(model, raw, Fit.TYPES if fit is Fit.ANY else fit)
    except ValidationError as error:
        refused = error.errors(include_url=False)
    # Go writes an empty list or map as null. That is rare, so it gets the slow path.
    data = msgspec.json.decode(raw)
    gaps: dict[Path, StandIn | None] = {}
    messages: dict[Path, str] = {}
    for fault in refused:
        path = _locate(data, fault)
        value = stand_in(fault["type"], fault["input"])
        if path and (value is not None or fault["input"] is None) and gaps.get(path) is None:
            gaps[path], messages[path] = value, fault["msg"]
    nulls = _close_gaps(data, gaps)
    try:
        decoded = _validate(model, msgspec.json.encode(data), fit)
    except ValidationError as error:
        faults: dict[Path, str] = {}
        for fault in error.errors(include_url=False):
            faults.setdefault(_locate(data, fault), fault["msg"])
        raise _Misfit(faults) from None
    unfilled = [path for path in gaps if not _fill(decoded, path, gaps[path], path in nulls)]
    if unfilled and fit is not Fit.ANY:
        raise _Misfit({path: messages[path] for path in unfilled})
    return decoded


def _validate(model: type[M], raw: bytes, fit: Fit) -> M:
    decoded: M
    if fit is Fit.EXACT:
        decoded = model.__pydantic_validator__.validate_json(raw, by_alias=True, by_name=False)
    else:
        decoded = tolerant_validator(model, fit, by_name=False).validate_json(raw)
    return decoded


def _close_gaps(data: Any, gaps: Mapping[Path, StandIn | None]) -> set[Path]:
    """Takes what pydantic refused out of `data`. Returns the paths of the keys that it removed."""
    removed = set()
    for path, value in gaps.items():
        holder = _descend(data, path[:-1])
        if isinstance(holder, dict) and holder.get(path[-1]) is None:
            holder.pop(path[-1], None)
            removed.add(path)
        elif value is not None and holder is not None:
            holder[path[-1]] = placeholder(value)
    return removed


def _fill(decoded: BaseModel, path: Path, value: StandIn | None, removed: bool) -> bool:
    """Puts back what `_close_gaps` took out. False if the model has no place for it."""
    holder, key = _descend(decoded, path[:-1]), path[-1]
    if isinstance(holder, BaseModel) and not removed:
        holder.__dict__[_attribute(holder, key)] = value
    elif isinstance(holder, BaseModel) and holder.__pydantic_extra__ is not None:
        # Kept among the unknown fields, the null is written unless the field has content.
        holder.__pydantic_extra__[str(key)] = None
    elif isinstance(holder, dict):
        holder[key] = value
        return value is not None
    elif isinstance(holder, list) and isinstance(key, int) and key < len(holder):
        holder[key] = value
    else:
        return False
    return True


def _locate(data: Any, fault: Mapping[str, Any]) -> Path:
    """The path of a fault in the data.

    pydantic's location also names members of unions, and the data may have a key of the same
    name. So the reading that leads to the refused value is preferred.
    """
    location = tuple(fault["loc"])
    absent = location[-1:] if fault["type"] == "missing" else ()
    first = None
    readings = _readings(data, location[: len(location) - len(absent)])
    for path, value in itertools.islice(readings, _MOST_READINGS):
        if value == fault["input"]:
            return path + absent
        first = path if first is None else first
    return (first or ()) + absent


def _readings(data: Any, location: Sequence[str | int]) -> Iterator[tuple[Path, Any]]:
    """Each way to follow some of the steps through `data`, the one that takes most first."""
    for index, step in enumerate(location):
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            for path, value in _readings(data[step], location[index + 1 :]):
                yield (step, *path), value
    yield (), data


def _attribute(model: BaseModel, wire_name: str | int) -> str:
    fields = type(model).__pydantic_fields__.items()
    return next((name for name, field in fields if field.alias == wire_name), str(wire_name))


def _descend(value: Any, path: Path) -> Any:
    """None where a validator has given the value another shape."""
    for step in path:
        if isinstance(value, BaseModel):
            value = value.__dict__.get(_attribute(value, step))
        else:
            try:
                value = value[step]
            except (LookupError, TypeError):
                return None
    return value


def _explained(faults: Mapping[Path, str], model: type[BaseModel], raw: bytes) -> DecodeError:
    # A validator's own text may quote the value, and the value may be secret.
    definition = getattr(model, "definition", None)
    secret = (definition.gvk.kind if definition else model.__name__) == "Secret"
    named = [
        f"{_dotted(path)}: {'invalid value' if secret else text}"
        for path, text in list(faults.items())[:_MOST_FIELDS_NAMED]
    ]
    subject = _subject(msgspec.json.decode(raw))
    return DecodeError(f"{subject} does not fit {model.__name__}: {'; '.join(named)}")


def _dotted(path: Path) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return text.removeprefix(".") or "the top level"


def _subject(data: Any) -> str:
    metadata = data.get("metadata") if isinstance(data, dict) else None
    if not isinstance(metadata, dict) or "name" not in metadata:
        return "the data"
    return "/".join(str(metadata[key]) for key in ("namespace", "name") if metadata.get(key))
