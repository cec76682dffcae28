"""Makes the content that others wrote into an object ours to remove.

Server-side apply leaves others' fields alone. An adopted StatefulSet would keep its old sidecars
and arguments, and an edited port would clash for ever with the one that is applied again.
"""

from typing import Any

from ctrlpy import Resource

_CONTENT = ("f:spec", "f:data", "f:binaryData")


def was_applied(obj: Resource, manager: str) -> bool:
    entries = obj.metadata.managed_fields
    return any((each.manager, each.operation) == (manager, "Apply") for each in entries)


def takeover(obj: Resource, manager: str) -> dict[str, Any] | None:
    """A merge patch that moves all content to `manager`, or None if it has it all."""
    ours: dict[str, Any] = {}
    others, moved = [], False
    for entry in obj.metadata.managed_fields:
        fields = entry.fields_v1
        if (entry.manager, entry.operation) == (manager, "Apply"):
            ours = _union(ours, fields)
            continue
        content = {key: fields[key] for key in _CONTENT if key in fields}
        ours, moved = _union(ours, content), moved or bool(content)
        if rest := {key: inner for key, inner in fields.items() if key not in content}:
            others.append(entry.to_dict() | {"fieldsV1": rest})
    applied = {"manager": manager, "operation": "Apply", "apiVersion": obj.api_version}
    entries = [applied | {"fieldsType": "FieldsV1", "fieldsV1": ours}, *others]
    return {"metadata": {"managedFields": entries}} if moved else None


def _union(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    return {key: _union(left.get(key, {}), right.get(key, {})) for key in left | right}
