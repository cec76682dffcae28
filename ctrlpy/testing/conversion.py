"""Checks that a conversion webhook loses nothing."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ctrlpy.codegen.scalars import Json
from ctrlpy.codegen.schema import describe
from ctrlpy.model import DecodeError, Resource
from ctrlpy.model.tolerance import Fit, tolerating
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.testing.generated import KEPT_AT_THE_TOP, Generator, as_stored
from ctrlpy.webhook import ConversionWebhook
from ctrlpy.webhook.declaration import check, kinds_of
from ctrlpy.webhook.reviews import convert_one

T = TypeVar("T", bound=Resource)

_SHAPES = ((1.0, 0.0), (0.0, 1.0), (1.0, 1.0), (0.5, 0.2), (0.8, 0.1))
"""In turn, the share of the optional fields that an object has, and that of its blank values."""


async def check_conversion(
    webhook: ConversionWebhook[T],
    *,
    adjust: Callable[[T], object] | None = None,
    count: int = 50,
) -> None:
    """Convert generated objects of each version to each other one and back. It needs no cluster.

    Raises `AssertionError`, which names each field that came back changed. The objects follow the
    CRD's schema, and are the same in every run. Those that the model refuses are passed over.

    Args:
        adjust: Edits each object in place beforehand, to meet what the schema does not say, such
            as a `Rule`, or to clear a field that is meant to be lost.
        count: How many objects to generate of each version.
    """
    __tracebackhide__ = True
    if not isinstance(webhook, ConversionWebhook):
        raise TypeError(
            f"check_conversion takes an instance of a ConversionWebhook, not {webhook!r}"
        )
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    check(webhook)
    if not hasattr(webhook, "log"):
        webhook.log = get_logger(type(webhook).__module__, webhook=webhook.name)
    schemas = {kind: describe(kind)[0] for kind in kinds_of(webhook)}
    samples = {kind: _samples(kind, schema, adjust, count) for kind, schema in schemas.items()}
    faults: dict[str, str] = {}
    cause: Exception | None = None
    for source, other in itertools.permutations(schemas, 2):
        route = " -> ".join(kind.definition.gvk.version for kind in (source, other, source))
        for sent in samples[source]:
            try:
                there = await _convert(webhook, sent, source, other, schemas[other])
                back = await _convert(webhook, there, other, source, schemas[source])
            except Exception as error:
                cause = cause or error
                content = {key: sent[key] for key in sent if key not in KEPT_AT_THE_TOP}
                example = f"{error}; the object had {_brief(content, 400)}"
                faults.setdefault(f"{route}: {type(error).__name__}", example)
                continue
            for field, example in _losses(source, schemas[source], sent, back):
                faults.setdefault(f"{route}: {field}", example)
    if faults:
        lines = "".join(f"\n  {fault}: {example}" for fault, example in faults.items())
        title = type(webhook).__name__
        raise AssertionError(f"{title} does not bring every field back:{lines}") from cause


def _samples(
    kind: type[Resource], schema: Json, adjust: Callable[[Any], object] | None, count: int
) -> list[Json]:
    gvk, found, refusal = kind.definition.gvk, [], None
    for seed, (fullness, blanks) in zip(range(count), itertools.cycle(_SHAPES)):
        metadata = {
            "name": f"sample-{seed}",
            "namespace": "default" * (kind.definition.scope == "Namespaced"),
            "labels": {"example.com/label": "kept"},
            "annotations": {"example.com/annotation": "kept"},
        }
        head = {"apiVersion": gvk.api_version, "kind": gvk.kind, "metadata": metadata}
        data = as_stored(Generator(seed, fullness, blanks).value(schema) | head, schema)
        try:
            if adjust:
                with tolerating(Fit.TYPES):
                    obj = kind.from_dict(data)
                adjust(obj)
                data = as_stored(obj.to_dict(), schema)
            kind.from_dict(data)
        except DecodeError as error:
            refusal = error
        else:
            found.append(data)
    # Were most refused, the few that are left would be those with the fewest fields.
    if len(found) * 2 < count:
        raise AssertionError(
            f"{kind.__name__} refuses {count - len(found)} of {count} generated objects, so little "
            f"would be checked; pass adjust= to make them valid. For example, {refusal}"
        )
    return found


async def _convert(
    webhook: ConversionWebhook[Any],
    data: Json,
    source: type[Resource],
    to: type[Resource],
    schema: Json,
) -> Json:
    """Converts as for the API server, and treats the answer as that would."""
    answer = await convert_one(webhook, source.from_dict(data), data, to)
    converted: Json = as_stored(answer, schema)
    # Assignments to a model are not checked, so the answer may be one that nobody can read.
    to.from_dict(converted)
    return converted


def _losses(
    kind: type[Resource], schema: Json, sent: Json, back: Json
) -> Iterator[tuple[str, str]]:
    """Compares what a reader of the model sees, to whom `90s` and `1m30s` are the same."""
    before, after = (
        kind.from_dict(data).model_dump(by_alias=True, warnings=False) for data in (sent, back)
    )
    # A webhook may keep in an annotation what the other version has no field for.
    for part in ("labels", "annotations"):
        own, now = before["metadata"][part], after["metadata"][part]
        after["metadata"][part] = {key: now[key] for key in own if key in now}
    for field, old, new in _differences(before, after, schema, ""):
        yield field.removeprefix("."), f"{_brief(old, 80)} came back as {_brief(new, 80)}"


def _differences(old: Any, new: Any, schema: Json, path: str) -> Iterator[tuple[str, Any, Any]]:
    """A path is such as `.spec.ports[*].name`, and so the same for all items of a list or map."""
    if old == new:
        return
    fields = schema.get("properties")
    inner = schema.get("items") or schema.get("additionalProperties")
    if isinstance(old, dict) and isinstance(new, dict) and (fields or path == ".metadata"):
        for name in old | new:
            field = (fields or {}).get(name, {})
            yield from _differences(old.get(name), new.get(name), field, f"{path}.{name}")
    elif inner and isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _differences(old[key], new[key], inner, f"{path}[*]")
    elif inner and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for was, now in zip(old, new, strict=True):
            yield from _differences(was, now, inner, f"{path}[*]")
    else:
        yield path, old, new


def _brief(value: object, most: int) -> str:
    text = repr(value)
    return text if len(text) <= most else f"{text[:most]}..."
