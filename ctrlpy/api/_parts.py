"""Loads a large generated package a part at a time, so that ConfigMap does not pay for Pod."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def in_parts(
    package: str, parts: Mapping[str, list[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`, given the names in each submodule."""
    homes = {name: part for part, names in parts.items() for name in names}

    def load(name: str) -> object:
        if name not in homes:
            module = sys.modules[package]
            message = f"module {package!r} has no attribute {name!r}"
            raise AttributeError(message, name=name, obj=module)
        value = getattr(import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load, lambda: sorted(homes), sorted(homes)
