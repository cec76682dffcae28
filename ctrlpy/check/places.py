"""Which line of the user's code a write or an error comes from."""

import asyncio
import functools
import inspect
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

_OURS = Path(__file__).resolve().parent.parent
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


class Places:
    """`folder` holds the target, which is the user's code even if it is installed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._cwd = folder, Path.cwd()
        self._shown = functools.cache(self._shown_name)

    def of_caller(self) -> str:
        frames = []
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            # Below the event loop lies only the line that called `ctrlpy.main`.
            if frame.f_code is asyncio.Runner.run.__code__:
                break
            frames.append((frame, line))
        return self._first(frames)

    def of_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._first(reversed(list(traceback.walk_tb(error.__traceback__))))

    def of_function(self, function: object) -> str:
        code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
        name = code and self._shown(code.co_filename)
        return f"{name}:{code.co_firstlineno}" if code and name else ""

    def _first(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        named = ((self._shown(frame.f_code.co_filename), line) for frame, line in frames)
        return next((f"{name}:{line}" for name, line in named if name), "")

    def _shown_name(self, filename: str) -> str:
        """Empty for a file that is not the user's."""
        file = (self._cwd / filename).resolve()
        if not file.is_file() or file.is_relative_to(_OURS):
            return ""
        for library in (each for each in _LIBRARIES if file.is_relative_to(each)):
            if not (self._folder.is_relative_to(library) and file.is_relative_to(self._folder)):
                return ""
        return str(file.relative_to(self._cwd) if file.is_relative_to(self._cwd) else file)
