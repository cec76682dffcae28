"""IPsec's pre-shared key, which the placeholder in Antrea's manifest must not replace."""

import base64
from collections.abc import Sequence

from controllers.antreainstall.models import NAMESPACE
from ctrlpy import Client, Unstructured
from ctrlpy.api.core_v1 import Secret

SECRET = "antrea-ipsec"
PLACEHOLDER = "changeme"

_KEY = "psk"
_SPELLINGS = {"stringData": PLACEHOLDER, "data": base64.b64encode(PLACEHOLDER.encode()).decode()}


async def spare_key(client: Client, objects: Sequence[Unstructured], *, field_manager: str) -> bool:
    """Take the placeholder out of `objects` if the cluster has a key already.

    Returns whether the cluster is left with the placeholder as its key.
    """
    wanted = next(filter(_is_secret, objects), None)
    if wanted is None or not (fields := _fields_with_placeholder(wanted)):
        return False
    stored = await client.live.find(Secret, SECRET, NAMESPACE)
    if stored is None or not stored.data.get(_KEY):
        return True
    # Applying the stored value instead would undo a change that is made while the pass runs.
    await _disown_key(client, stored, field_manager)
    for field in fields:
        del wanted[field][_KEY]
        if not wanted[field]:
            del wanted[field]
    return stored.data[_KEY] == PLACEHOLDER.encode()


def _is_secret(obj: Unstructured) -> bool:
    return (obj.kind, obj.name) == ("Secret", SECRET) and obj.namespace in (NAMESPACE, "")


def _fields_with_placeholder(secret: Unstructured) -> list[str]:
    return [
        field
        for field, spelling in _SPELLINGS.items()
        if isinstance(values := secret.get(field), dict) and values.get(_KEY) == spelling
    ]


async def _disown_key(client: Client, stored: Secret, field_manager: str) -> None:
    """The server removes a key that we applied earlier and now leave out."""
    entries = stored.to_dict()["metadata"].get("managedFields", [])
    for entry in entries:
        keys = entry.get("fieldsV1", {}).get("f:data", {})
        ours = (entry.get("manager"), entry.get("operation")) == (field_manager, "Apply")
        if ours and f"f:{_KEY}" in keys:
            del keys[f"f:{_KEY}"]
            if not keys:
                del entry["fieldsV1"]["f:data"]
            await client.patch(stored, {"metadata": {"managedFields": entries}}, if_unchanged=True)
