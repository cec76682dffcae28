"""Assembles stand-ins for the usual images, under upstream's names, from unpacked packages."""

import hashlib
import json
import shutil
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path

from checks.node.cache import cached
from checks.node.commands import run

PAUSE = "registry.k8s.io/pause:3.10"
SHELL = "docker.io/library/busybox:1.35"
PYTHON = "docker.io/library/python:3.13-slim"
ETCD = "registry.k8s.io/etcd:3.6.5-0"
COREDNS = "registry.k8s.io/coredns/coredns:v1.8.4"

DEBIAN_PACKAGES = ("libc6", "busybox-static", "netbase")
"""What the images take from Debian."""


def assemble(
    *, debian: Path, conda: Path, python: Path, go: Path, kubernetes: Path
) -> dict[str, Path]:
    """Each image's archive by the image's name. The arguments are the folders of its parts."""
    version = run(kubernetes / "kube-apiserver", "--version").split()[-1].partition("-")[0]

    def image(name: str, command: list[str], *steps: Callable[[Path], object]) -> Path:
        def fill(folder: Path) -> None:
            root = folder / "root"
            _skeleton(root)
            for step in steps:
                step(root)
            _write_archive(folder / "image.tar", name, root, command)
            shutil.rmtree(root)

        inputs = (name, debian, conda, python, go, Path(__file__).read_bytes())
        return cached("image", inputs, fill) / "image.tar"

    def libc(root: Path) -> None:
        _copy_tree(debian / "libc6", root)

    def shell(root: Path) -> None:
        _copy_tree(debian / "busybox-static", root)
        _copy_tree(debian / "netbase", root)
        for applet in set(run(root / "bin/busybox", "--list").split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        (root / "usr/bin/env").symlink_to("/bin/busybox")

    def program(path: Path) -> Callable[[Path], object]:
        return lambda root: shutil.copy(path, root / "usr/local/bin")

    recipes: dict[str, tuple[list[str], list[Callable[[Path], object]]]] = {
        PAUSE: (["pause"], [program(go / "pause")]),
        SHELL: (["sh"], [shell]),
        PYTHON: (["python3"], [libc, shell, lambda root: _add_python(python, root)]),
        ETCD: (["etcd"], [program(go / "etcd")]),
        COREDNS: (["coredns"], [libc, program(conda / "bin/coredns")]),
    }
    for name in ("kube-apiserver", "kube-controller-manager"):
        recipes[f"registry.k8s.io/{name}:{version}"] = ([name], [libc, program(kubernetes / name)])
    return {name: image(name, command, *steps) for name, (command, steps) in recipes.items()}


def _skeleton(root: Path) -> None:
    for folder in ("", "etc", "root", "tmp", "usr", "usr/bin", "usr/local", "usr/local/bin"):
        (root / folder).mkdir()
        (root / folder).chmod(0o1777 if folder == "tmp" else 0o755)
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "etc/nsswitch.conf").write_text("hosts: files dns\n")


def _copy_tree(source: Path, target: Path, *without: str) -> None:
    ignore = shutil.ignore_patterns(*without)
    shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)


def _add_python(prefix: Path, root: Path) -> None:
    # The official image has no bytecode either, which shows in how fast an operator starts.
    for folder in ("bin", "lib", "ssl"):
        _copy_tree(prefix / folder, root / "usr/local" / folder, "__pycache__", "*.a", "lib*san.*")
    # Scripts such as pip name their interpreter by the path that it was installed to.
    for script in (root / "usr/local/bin").iterdir():
        if not script.is_symlink() and (content := script.read_bytes()).startswith(b"#!"):
            script.write_bytes(content.replace(bytes(prefix), b"/usr/local"))


def _write_archive(path: Path, name: str, root: Path, command: Sequence[str]) -> None:
    """Write an image of one layer, in the format of `docker save`."""
    layer, config, manifest = (path.with_name(n) for n in ("layer", "config", "manifest.json"))
    with tarfile.open(layer, "w") as archive:
        archive.add(root, ".")
    with layer.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    search_path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    description = {
        "os": "linux",
        "architecture": "amd64",
        "config": {"Env": [search_path], "Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{checksum}"]},
        "history": [{"created_by": "checks.node"}],
    }
    config.write_text(json.dumps(description))
    manifest.write_text(
        json.dumps([{"RepoTags": [name], "Config": config.name, "Layers": [layer.name]}])
    )
    with tarfile.open(path, "w") as archive:
        for part in (manifest, config, layer):
            archive.add(part, part.name)
            part.unlink()
