"""Finding manifest files and reading their text."""

import codecs
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from ctrlpy.manifests import errors
from ctrlpy.manifests.documents import normalize
from ctrlpy.manifests.errors import ManifestError

SUFFIXES = (".yaml", ".yml", ".json")
TEMPLATE_SUFFIX = ".j2"

# kubectl splits a file at these lines before it parses, so a comment needs no space before it.
_SEPARATOR = re.compile(r"^---(?=#)", re.MULTILINE)

# The UTF-32 marks come first, because the little-endian one starts with that of UTF-16.
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)


def is_template(file: Path) -> bool:
    return file.name.lower().endswith(TEMPLATE_SUFFIX)


def find_files(path: Path) -> list[Path]:
    """`path` itself, or the manifests and templates below it, by base name and then path."""
    try:
        if not path.is_dir():
            return [path]
        files = sorted(_walk(path), key=lambda file: (file.name, file.parts))
    except OSError as error:
        raise _unreadable(error, error.filename or path) from None
    if not files:
        # An empty result could make the caller prune everything it installed.
        raise ManifestError("the folder holds no .yaml, .yml, .json or .j2 file", str(path))
    return files


def _walk(root: Path) -> Iterator[Path]:
    """Hidden names are skipped, which covers the `..data` folders of a mounted ConfigMap.

    Links are followed, but whatever several paths lead to is visited once.
    """
    seen = {os.path.realpath(root)}
    folders = deque([root])
    while folders:
        for entry in sorted(folders.popleft().iterdir(), key=lambda e: (e.is_symlink(), e.name)):
            if entry.name.startswith("."):
                continue
            is_folder = entry.is_dir()
            if is_template(entry) and not is_folder:
                wanted = not entry.name.startswith("_")
            else:
                wanted = is_folder or entry.name.lower().endswith(SUFFIXES)
            if not wanted or (target := os.path.realpath(entry)) in seen:
                continue
            seen.add(target)
            if is_folder:
                folders.append(entry)
            elif entry.exists() and not entry.is_file():
                raise ManifestError("not a regular file", str(entry))
            else:
                yield entry


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(errors.MAX_SIZE + 1)
    except OSError as error:
        raise _unreadable(error, file) from None
    if len(data) > errors.MAX_SIZE:
        raise ManifestError(errors.TOO_LARGE, str(file))
    return _SEPARATOR.sub("--- ", decode_text(data, str(file)))


def decode_text(data: bytes, source: str) -> str:
    encoding = _encoding(data)
    try:
        return normalize(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise ManifestError(f"not valid {encoding}; save it as UTF-8", source, line) from None


def _encoding(data: bytes) -> str:
    for mark, encoding in _ENCODINGS:
        if data.startswith(mark):
            return encoding
    if data[:2].count(0) == 1:
        return "UTF-16-BE" if data[0] == 0 else "UTF-16-LE"
    return "UTF-8"


def _unreadable(error: OSError, path: object) -> ManifestError:
    return ManifestError(f"cannot be read: {error.strerror}", str(path))
