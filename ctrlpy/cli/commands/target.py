"""A TARGET: a Python file or module that calls `ctrlpy.main`."""

import contextlib
import importlib.util
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

import ctrlpy

if TYPE_CHECKING:
    from ctrlpy.manager.manager import Part

Action = Callable[[Sequence["Part"], Sequence[str], Mapping[str, Any]], object]
"""Takes the parts, the command line and the other keywords that `ctrlpy.main` was given."""


class Program:
    """The operator that a TARGET on the command line names."""

    def __init__(self, text: str) -> None:
        if text.startswith("-"):
            raise click.UsageError(f"TARGET comes before the operator's flags, such as {text}.")
        self.text = text
        self._file = Path(text) if text.endswith(".py") or os.path.isfile(text) else None
        self._module = text.removeprefix("./").rstrip("/").replace("/", ".")

    def source_folder(self) -> Path:
        """That of the file, or of the module's top-level package."""
        if self._file:
            if not self._file.is_file():
                raise click.UsageError(f"there is no file {self.text}.")
            return self._file.resolve().parent
        top, spec = self._module.partition(".")[0], None
        if top.isidentifier():
            with self._as_program(()), contextlib.suppress(ValueError):
                spec = importlib.util.find_spec(top)
        if spec and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations))).resolve()
        if spec and spec.has_location and spec.origin:
            return Path(spec.origin).resolve().parent
        raise self._no_module()

    def run(self, flags: Sequence[str], action: Action) -> NoReturn:
        """Run it as Python would, with `action` in place of `ctrlpy.main`, and exit.

        The action runs while the target is `__main__`, where its models' docstrings are looked up.
        """
        self.source_folder()
        called = False

        def intercept(
            *parts: "Part", args: Sequence[str] | None = None, **keywords: Any
        ) -> NoReturn:
            nonlocal called
            called = True
            action(parts, sys.argv[1:] if args is None else args, keywords)
            sys.exit(0)

        real, ctrlpy.main = ctrlpy.main, intercept
        try:
            with self._as_program(flags):
                if self._file:
                    runpy.run_path(str(self._file), run_name="__main__")
                else:
                    self._run_module()
        except SystemExit as stop:
            if called or stop.code:
                raise
        except click.ClickException:
            raise
        except Exception as error:
            raise click.ClickException(self._describe(error)) from None
        finally:
            ctrlpy.main = real
        raise click.ClickException(
            f"{self.text} never calls ctrlpy.main; name the program that does, "
            "or end this one with ctrlpy.main(YourReconciler())."
        )

    def _run_module(self) -> None:
        spec = None
        try:
            spec = importlib.util.find_spec(self._module)
        except ModuleNotFoundError as error:
            if not f"{self._module}.".startswith(f"{error.name}."):
                raise
        if spec is None:
            raise self._no_module()
        is_package = spec.submodule_search_locations is not None
        if is_package and not importlib.util.find_spec(f"{self._module}.__main__"):
            raise click.UsageError(
                f"{self.text} is a package without __main__.py; "
                "name the module in it that calls ctrlpy.main."
            )
        runpy.run_module(self._module, run_name="__main__", alter_sys=True)

    @contextlib.contextmanager
    def _as_program(self, flags: Sequence[str]) -> Iterator[None]:
        path, argv = sys.path[:], sys.argv
        sys.path.insert(0, str(self._file.resolve().parent if self._file else Path.cwd()))
        sys.argv = [self.text, *flags]
        try:
            yield
        finally:
            sys.path[:], sys.argv = path, argv

    def _no_module(self) -> click.UsageError:
        return click.UsageError(f"there is neither a file nor a module named {self.text!r}.")

    def _describe(self, error: Exception) -> str:
        """The error, with the last line of the target's own code that led to it."""
        from ctrlpy.telemetry.tracebacks import describe_error

        folder, place = self.source_folder(), self.text
        for frame in traceback.extract_tb(error.__traceback__):
            file = Path(frame.filename).resolve()
            if frame.filename == __file__:
                # What fails inside `ctrlpy.main` is not the fault of the line that called it.
                place = self.text
            elif file.is_file() and file.is_relative_to(folder) and not _is_library(file, folder):
                shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
                place = f"{shown}, line {frame.lineno}"
        ours = type(error).__module__.startswith("ctrlpy.")
        return f"{place}: {error if ours else describe_error(error)}"


def _is_library(file: Path, folder: Path) -> bool:
    ours = Path(ctrlpy.__file__).resolve().parent
    return "site-packages" in file.relative_to(folder).parts or file.is_relative_to(ours)
