"""How a new project gets ctrlpy, which is on no package index.

The bare name would fetch a stranger's package. A copy that came over the network is named by its
URL. One from this machine is out of reach of image builds and colleagues, so it goes along as a
wheel.
"""

import base64
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import ctrlpy

_PACKAGES = ("ctrlpy", "controllers")
_METADATA = ("METADATA", "entry_points.txt", "licenses/LICENSE")
_WHEEL = "Wheel-Version: 1.0\nGenerator: ctrlpy\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def remote_url(direct_url: str | None) -> str | None:
    """The pinned URL for a `direct_url.json`, or None if that is absent or names a local path."""
    origin = json.loads(direct_url or "{}")
    parts = urlsplit(origin.get("url", "file:"))
    if parts.scheme == "file":
        return None
    url: str = origin["url"]
    fragment = {}
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragment["sha256"] = digest
    if folder := origin.get("subdirectory"):
        fragment["subdirectory"] = folder
    return f"{url}#{urlencode(fragment, safe='/')}" if fragment else url


def wheel_of(distribution: metadata.Distribution) -> tuple[str, bytes]:
    """The file name and content of a wheel with the ctrlpy that is running."""
    stem = f"ctrlpy-{distribution.version}"
    files = dict(_package_files())
    for name in _METADATA:
        if (text := distribution.read_text(name)) is not None:
            files[f"{stem}.dist-info/{name}"] = text.encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", content.getvalue()


def _package_files() -> Iterator[tuple[str, bytes]]:
    root = Path(ctrlpy.__file__).parents[1]
    for file in sorted(file for package in _PACKAGES for file in (root / package).rglob("*")):
        name = file.relative_to(root)
        if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
            yield name.as_posix(), file.read_bytes()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
