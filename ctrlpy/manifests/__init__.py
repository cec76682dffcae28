"""YAML and JSON manifests: reading them as kubectl does, rendering templates, writing them."""

from ctrlpy.manifests.documents import parse_yaml
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.manifests.objects import load, render
from ctrlpy.manifests.writer import dump, dump_yaml

__all__ = ["ManifestError", "dump", "dump_yaml", "load", "parse_yaml", "render"]
