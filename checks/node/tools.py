"""Says which programs, wheels and images a rig needs, and has them prepared in the cache."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from checks.node import ROOT, base_images, packages
from checks.node.commands import RigError
from ctrlpy.sandbox import Sandbox

_DEBIAN = (
    *("containerd", "conntrack", "libnetfilter-conntrack3", "libnfnetlink0"),
    *("buildah", "libgpgme11", "libsubid4"),
    *("nftables", "libnftables1", "libnftnl11"),
)
HELM = "kubernetes-helm 4.*"
_CONDA = ("runc 1.4.*", "cni-plugins 1.3.*", "coredns 1.8.4.*", HELM)
_EXTRAS = ("otel", "uvloop")
"""The extras of ctrlpy that an image can install."""


class Tools(BaseModel):
    """Where in the cache the parts of a rig are."""

    programs: list[Path]
    """Folders for the PATH."""
    libraries: list[Path]
    """Folders with the shared libraries of Debian's programs."""
    network_plugins: Path
    """The folder of the CNI plugins."""
    python: Path
    """The interpreter that the Python image has too."""
    wheels: Path
    """All that pip can install while an image is built."""
    images: dict[str, Path]
    """The archive of each base image, by the image's name."""


def prepare() -> Tools:
    """Fetch and build whatever the cache lacks."""
    kubernetes = Sandbox().binaries.kube_apiserver.parent
    if not (kubernetes / "kubelet").exists():
        raise RigError(f"{kubernetes} has no kubelet; unset KUBEBUILDER_ASSETS")
    debian = packages.debian(*_DEBIAN, *base_images.DEBIAN_PACKAGES)
    conda = packages.conda("conda", *_CONDA)
    python = packages.conda("python", "python 3.13.*", "pip")
    project = project_of(ROOT)
    optional = [each for extra in _EXTRAS for each in project["optional-dependencies"][extra]]

    def in_debian(*folders: str) -> list[Path]:
        found = (debian / package / folder for package in _DEBIAN for folder in folders)
        return [folder for folder in found if folder.is_dir()]

    return Tools(
        programs=[kubernetes, conda / "bin", *in_debian("usr/bin", "usr/sbin")],
        libraries=in_debian("usr/lib/x86_64-linux-gnu"),
        network_plugins=conda / "lib/cni",
        python=python / "bin/python",
        wheels=packages.wheels(python, ["hatchling", *project["dependencies"], *optional]),
        images=base_images.assemble(
            debian=debian,
            conda=conda,
            python=python,
            go=packages.go_programs(),
            kubernetes=kubernetes,
        ),
    )


def project_of(checkout: Path) -> Any:
    """The table `project` of the checkout's pyproject.toml."""
    return tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))["project"]
