"""Moving the entries of `metadata.managedFields` from one API version to another.

Once an entry names a version that the CRD has dropped, the server fails every server-side apply to
the object, and any other write erases all of its entries.
"""

from collections.abc import Container, Sequence
from typing import Any

Json = dict[str, Any]


def relabelled(entries: Sequence[Json], keep: Container[str], api_version: str) -> list[Json]:
    """The entries, with `api_version` in place of each that is not in `keep`.

    A manager keeps the fields that have the same path in both versions.
    """
    by_identity: dict[tuple[object, ...], Json] = {}
    for entry in entries:
        if entry.get("apiVersion") not in keep:
            entry = entry | {"apiVersion": api_version}
        identity = tuple(map(entry.get, ("manager", "operation", "subresource", "apiVersion")))
        if twin := by_identity.get(identity):
            # The server would keep only one of the two.
            entry = entry | {
                "fieldsV1": _union(twin.get("fieldsV1", {}), entry.get("fieldsV1", {}))
            }
        by_identity[identity] = entry
    return list(by_identity.values())


def _union(first: Json, second: Json) -> Json:
    united = first | second
    for step in first.keys() & second.keys():
        if first[step] or second[step]:
            # An empty set stands for the field itself, which is spelt "." beside its members.
            united[step] = _union(first[step] or {".": {}}, second[step] or {".": {}})
    return united
