"""Our section of a hosts file. All other bytes stay as they are."""

import contextlib
import errno
import os
import re
import stat
import tempfile
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import Path

from controllers.providerlocal.names import EXTENSION
from ctrlpy import RetryError

BEGIN = f"# Begin of {EXTENSION} section"
END = f"# End of {EXTENSION} section"

_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_HOSTNAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_CANNOT_REPLACE = (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV)


class DamagedSection(RetryError):
    """The markers do not pair up, so there is no telling which lines are ours."""


def with_host(text: str, name: str, values: Iterable[str]) -> str:
    """`text` with `name` resolving to the IPs among `values`, if it is a valid host name."""
    lines = text.split("\n")
    begin, end = _section(lines)
    entries = {line.strip() for line in lines[begin:end][1:-1] if line.split()[1:] != [name]}
    if len(name) <= 253 and _HOSTNAME.fullmatch(name):
        entries |= {f"{value} {name}" for value in values if _is_ip(value)}
    entries.discard("")
    lines[begin:end] = [BEGIN, *sorted(entries), END] if entries else []
    return "\n".join(lines)


def set_host(path: Path, name: str, values: Iterable[str]) -> None:
    path = path.resolve()
    old = path.read_bytes() if path.exists() else b""
    try:
        text = with_host(old.decode(errors="surrogateescape"), name, values)
    except DamagedSection as error:
        raise DamagedSection(f"{path}: {error}") from None
    if (new := text.encode(errors="surrogateescape")) == old:
        return
    try:
        _replace(path, new)
    except OSError as error:
        if error.errno not in _CANNOT_REPLACE or not path.exists():
            # The draft's random name would make each retry's report differ.
            raise OSError(error.errno, error.strerror, str(path)) from None
        _overwrite(path, new)


def _section(lines: list[str]) -> tuple[int, int]:
    """The slice that holds the section, or the empty one where it would go."""
    marks = [(line.strip(), at) for at, line in enumerate(lines) if line.strip() in (BEGIN, END)]
    if not marks:
        end = len(lines) - (lines[-1] == "")
        return end, end
    if [mark for mark, _ in marks] != [BEGIN, END]:
        raise DamagedSection(f"expected one {BEGIN!r}, then one {END!r}: repair the file by hand")
    return marks[0][1], marks[1][1] + 1


def _is_ip(value: str) -> bool:
    try:
        ip_address(value)
    except ValueError:
        return False
    # The zone of an IPv6 address may be any text, line breaks included.
    return "%" not in value


def _replace(path: Path, content: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            if path.exists():
                old = path.stat()
                os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            else:
                os.fchmod(descriptor, 0o644)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _overwrite(path: Path, content: bytes) -> None:
    """For a file that is a mount point, as in a container. It is never empty in between."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())
