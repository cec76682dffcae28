"""Builds images from Dockerfiles and gives them to the node. This runs inside a rig."""

import datetime
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from checks.node.cache import digest
from checks.node.commands import RigError, locked, run, succeeds
from checks.node.rig import Rig


def load(archive: Path) -> None:
    """Give the node the image in an archive as `docker save` writes it."""
    run("ctr", "images", "import", archive)


def present(name: str) -> bool:
    """Whether the node has an image of exactly this name."""
    return name in run("ctr", "images", "list", "--quiet").split()


def build(rig: Rig, folder: Path, name: str, options: Sequence[str] = ()) -> None:
    """Build the Dockerfile in `folder` as it is, and give the node the image under `name`.

    It can start from any base image, and pip finds the prepared wheels. Steps that an earlier
    build has taken are not taken again. `options` go to `buildah build`.
    """
    if ":" not in name.rpartition("/")[2] or name.endswith(":latest"):
        raise RigError(f"the kubelet would try to pull {name}; give it a tag other than latest")
    with locked(rig.state / "build.lock"), tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        registries, policy, pip = (scratch / n for n in ("registries", "policy", "pip"))
        registries.write_text('unqualified-search-registries = ["docker.io"]\n')
        policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        pip.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        buildah = (
            *("nice", "buildah", f"--registries-conf={registries}", f"--root={_store(rig)}"),
            *("--runroot=/run/buildah", "--storage-driver=overlay"),
        )
        unsigned = f"--signature-policy={policy}"
        for base, archive in rig.tools.images.items():
            if not succeeds(*buildah, "inspect", "--type=image", base):
                run(*buildah, "pull", unsigned, f"docker-archive:{archive}")
        run(
            *(*buildah, "build", unsigned, "--isolation=chroot", "--pull-never", "--layers"),
            *("--format=docker", f"--iidfile={scratch / 'id'}", "--force-rm"),
            f"--volume={rig.tools.wheels}:/wheels:ro",
            f"--volume={pip}:/etc/pip.conf:ro",
            *options,
            folder,
        )
        image, archive = (scratch / "id").read_text(), scratch / "image.tar"
        run(*buildah, "push", unsigned, image, f"docker-archive:{archive}:{name}")
        load(archive)


def _store(rig: Rig) -> Path:
    """buildah's storage. It starts afresh with other tools, and each week, to bound its size."""
    week = datetime.datetime.now(datetime.UTC).isocalendar()[:2]
    store = rig.layers / digest(rig.tools.images, rig.tools.wheels, week)
    for other in rig.layers.glob("*"):
        if other != store:
            shutil.rmtree(other)
    return store
