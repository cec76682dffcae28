"""A few words on an object's state, for kinds that follow the usual conventions."""

from collections.abc import Mapping
from typing import Any

from ctrlpy.model import Resource


def summarize(obj: Resource) -> str:
    status = obj.to_dict().get("status")
    if not isinstance(status, dict):
        return "Reconciled"
    listed = status.get("conditions")
    by_type = {c.get("type"): c for c in listed if isinstance(c, dict)} if listed else {}
    if by_type.get("Degraded", {}).get("status") == "True":
        return _explained("Degraded", by_type["Degraded"])
    for name in ("Ready", "Available"):
        if condition := by_type.get(name):
            if condition.get("status") == "True":
                return name
            return _explained(f"Not {name.lower()}", condition)
    return str(status.get("phase") or "Reconciled")


def _explained(state: str, condition: Mapping[str, Any]) -> str:
    why = condition.get("message") or condition.get("reason")
    return f"{state}: {why}" if why else state
