"""The encodings of a file's inline content in an OperatingSystemConfig."""

import base64
import gzip
import io
import zlib

from controllers.providerlocal.kinds import InlineContent

_ENCODINGS = ("", "b64", "gzip", "gzip+b64")
_LARGEST = 1 << 20
"""The content ends up in a Secret, which holds no more."""


def decode_inline(inline: InlineContent) -> bytes:
    """Raises `ValueError` if the data does not fit its encoding."""
    encoding = _known(inline.encoding)
    if not encoding:
        return inline.data.encode()
    try:
        if encoding == "gzip":
            # A JSON string cannot hold bytes, so each character stands for one.
            return _unzip(inline.data.encode("latin-1"))
        data = base64.b64decode("".join(inline.data.split()), validate=True)
        return data if encoding == "b64" else _unzip(data)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"its data cannot be read as {encoding}: {error}") from None


def encode_inline(content: bytes, encoding: str) -> str:
    if not _known(encoding):
        return content.decode()
    data = content if encoding == "b64" else gzip.compress(content, mtime=0)
    return data.decode("latin-1") if encoding == "gzip" else base64.b64encode(data).decode()


def _known(encoding: str) -> str:
    if encoding not in _ENCODINGS:
        raise ValueError(f"its encoding is {encoding!r}; use b64, gzip, gzip+b64 or none")
    return encoding


def _unzip(data: bytes) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        content = file.read(_LARGEST + 1)
    if len(content) > _LARGEST:
        raise ValueError("it unpacks to more than 1 MiB")
    return content
