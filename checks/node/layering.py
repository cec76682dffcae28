"""Puts one more layer on an image of the node, in far less time than a build takes.

Only the new layer is written and read, since containerd has the others. This runs inside a rig.
"""

import hashlib
import io
import json
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from checks.node import images
from checks.node.commands import run


def extend(base: str, files: Path, name: str, *, entrypoint: Sequence[str]) -> None:
    """Give the node the image `name`, which is `base` with the content of `files` at its root."""
    members: dict[str, bytes] = {}

    def add_blob(content: bytes, media_type: str) -> dict[str, Any]:
        checksum = hashlib.sha256(content).hexdigest()
        members[f"blobs/sha256/{checksum}"] = content
        return {"mediaType": media_type, "digest": f"sha256:{checksum}", "size": len(content)}

    _, row = run("ctr", "images", "list", f"name=={base}").splitlines()
    _, manifest_type, manifest_digest, *_ = row.split()
    manifest = _stored(manifest_digest)
    config = _stored(manifest["config"]["digest"])

    layer = add_blob(_tar(files), "application/vnd.docker.image.rootfs.diff.tar")
    config["rootfs"]["diff_ids"].append(layer["digest"])
    config["history"].append({"created_by": "checks.node"})
    config["config"] |= {"Entrypoint": list(entrypoint), "Cmd": None}
    manifest["layers"].append(layer)
    manifest["config"] = add_blob(json.dumps(config).encode(), manifest["config"]["mediaType"])
    image = add_blob(json.dumps(manifest).encode(), manifest_type)
    image["annotations"] = {"io.containerd.image.name": name}
    members["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [image]}).encode()
    members["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'

    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(file.name, "w") as archive:
            for path, content in members.items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        images.load(Path(file.name))


def _stored(digest: str) -> Any:
    return json.loads(run("ctr", "content", "get", digest))


def _tar(folder: Path) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
    return content.getvalue()
