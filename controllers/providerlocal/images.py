"""The container images that the plugin deploys, and their overrides."""

import os
from pathlib import Path

from ctrlpy import ConfigError, DecodeError, Model, manifests

_VARIABLE = "IMAGEVECTOR_OVERWRITE"
_GARDENER = "eu.gcr.io/gardener-project"
_DEFAULTS = {
    "machine-controller-manager": (f"{_GARDENER}/gardener/machine-controller-manager", "v0.47.0"),
    "machine-controller-manager-provider-local": (
        "ghcr.io/gardener/machine-controller-manager-provider-local",
        "sha-8881d39",
    ),
    "local-path-provisioner": (f"{_GARDENER}/3rd/kindest/local-path-provisioner", "v0.0.22-kind.0"),
    "local-path-helper": (f"{_GARDENER}/3rd/kindest/local-path-helper", "v20220512-507ff70b"),
}


class _Override(Model):
    name: str
    repository: str = ""
    tag: str = ""
    runtime_version: str = ""
    target_version: str = ""
    architectures: list[str] = []


class _Overrides(Model):
    images: list[_Override]


def load_images() -> dict[str, str]:
    """Each image's reference by its name, after the file that $IMAGEVECTOR_OVERWRITE names."""
    images = dict(_DEFAULTS)
    path = os.environ.get(_VARIABLE)
    # Gardener hands one file to many components, so other names are no mistake.
    for override in (each for each in (_read(path) if path else ()) if each.name in images):
        if override.runtime_version or override.target_version or override.architectures:
            raise ConfigError(
                f"${_VARIABLE} ({path}): the image {override.name} is limited to certain versions "
                "or architectures, which is not supported; give only its repository and tag"
            )
        repository, tag = images[override.name]
        images[override.name] = (override.repository or repository, override.tag or tag)
    return {
        name: f"{repository}{'@' if tag.startswith('sha256:') else ':'}{tag}"
        for name, (repository, tag) in images.items()
    }


def _read(path: str) -> list[_Override]:
    try:
        content = manifests.parse_yaml(Path(path).read_text(), source=path)
        return _Overrides.from_dict(content or {"images": []}).images
    except (OSError, UnicodeError, manifests.ManifestError, DecodeError) as error:
        raise ConfigError(
            f"${_VARIABLE} must name a YAML file whose `images` each have a name and a repository "
            f"or tag, but {path} is not one: {error}"
        ) from None
