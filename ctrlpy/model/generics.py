"""Reading the type argument that a subclass gave to a generic base."""

from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin


def type_argument(cls: type, base: type) -> Any:
    """The `X` of `base[X]` among the ancestors of `cls`, through generic classes in between."""
    found = _resolve(cls, base, {})
    return None if isinstance(found, TypeVar) else found


def as_written(alias: Any, arguments: Any) -> Any:
    """`alias`, with each union among its arguments in the order that was written.

    typing caches `Base[V1 | V2]` and takes `V2 | V1` for the same key, so the first class in the
    process to use either would decide the order for all.
    """
    written = list(arguments) if isinstance(arguments, tuple) else [arguments]
    unions = {n: each for n, each in enumerate(written) if get_origin(each) in (Union, UnionType)}
    if not unions:
        return alias
    return alias.copy_with(tuple(unions.get(n, each) for n, each in enumerate(get_args(alias))))


def _resolve(cls: type, base: type, bound: dict[Any, Any]) -> Any:
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = get_origin(parent) or parent
        if not (isinstance(origin, type) and issubclass(origin, base)):
            continue
        arguments = [bound.get(a, a) if isinstance(a, TypeVar) else a for a in get_args(parent)]
        if origin is base:
            return arguments[0] if arguments else None
        parameters = getattr(origin, "__parameters__", ())
        return _resolve(origin, base, dict(zip(parameters, arguments, strict=False)))
    return None


def type_arguments(cls: type, base: type) -> list[Any]:
    """The members of the union that `cls` gives to `base`, or else its one argument."""
    argument = type_argument(cls, base)
    return list(get_args(argument)) if get_origin(argument) in (Union, UnionType) else [argument]
