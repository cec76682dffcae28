"""Objects for generated manifests, from their content in wire form."""

from typing import Any

from ctrlpy.model import Unstructured


def new_object(
    api_version: str, kind: str, name: str, namespace: str = "", **content: Any
) -> Unstructured:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    head = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    return Unstructured.from_dict(head | content)
