"""Installing an operator's CRDs without touching anyone else's."""

from collections.abc import Iterator
from typing import Any

from ctrlpy.applyset import wait_until_served
from ctrlpy.client import Client
from ctrlpy.client.applying.agreement import digest, digest_annotation
from ctrlpy.codegen.compatibility import breaking_changes
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.fetching import CRD
from ctrlpy.codegen.needed_crds import definers, joint_crd, stand_in_crds
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Resource, Unstructured
from ctrlpy.rest import AlreadyExists, Conflict
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_Offers = dict[str, Unstructured]
"""One CRD as each of its possible field managers wants it. The first creates it."""

_MARKS = ("labels", "annotations")
_MOST_CHANGES_LOGGED = 20


async def install_crds(client: Client, spec: OperatorSpec, *, stand_ins: bool) -> None:
    """With `stand_ins`, the kinds that are only used get CRDs too, without a schema."""
    if (webhooks := spec.webhooks) and webhooks.conversions:
        # A CRD that began without its conversion would relabel objects instead of converting them.
        await webhooks.bind()
    wanted = list(_offers(spec))
    if stand_ins:
        wanted += [{"stand-in-crds": crd} for crd in stand_in_crds(spec)]
    installed = [crd for offers in wanted if (crd := await _install(client, offers))]
    for crd in installed:
        await wait_until_served(client, crd)


def _offers(spec: OperatorSpec) -> Iterator[_Offers]:
    for name, parts in definers(spec).items():
        # Whichever part installed the CRD goes first, so that a new part does not move its storage.
        yield {
            f"{part}-crds": joint_crd(spec, name, {part: versions} | parts)
            for part, versions in parts.items()
        }


async def _install(client: Client, offers: _Offers) -> Unstructured | None:
    """The CRD that was installed, or None if it is someone else's."""
    creator = next(iter(offers))
    name = offers[creator].name
    while True:
        existing = await client.live.find(CRD, name)
        owners = _managers_of(existing, "spec", "versions") if existing else {creator}
        if len(owners) != 1 or (owner := owners.pop()) not in offers:
            log.info("leaving a CRD as someone else installed it", crd=name)
            return None
        try:
            await _write(client.with_field_manager(owner), owner, offers[owner], existing)
        except (AlreadyExists, Conflict):
            continue
        return offers[owner]


async def _write(
    client: Client, field_manager: str, crd: Unstructured, existing: Unstructured | None
) -> None:
    stamp, wanted = digest_annotation(field_manager), digest(crd.to_dict())
    crd = crd.model_copy(deep=True)
    crd.metadata.annotations[stamp] = wanted
    if existing is None:
        await client.create(crd)
        return
    ours, present = _client_config(crd), _client_config(existing)
    # The stamp is among the annotations, so this also says that the spec is the one we last wrote.
    marked = all(
        getattr(crd.metadata, part).items() <= getattr(existing.metadata, part).items()
        for part in _MARKS
    )
    if marked and (present or not ours):
        return
    if ours and "caBundle" in present:
        ours["caBundle"] = present["caBundle"]
    converters = _managers_of(existing, "spec", "conversion", "strategy")
    if present and not ours and field_manager in converters:
        _require_nothing_to_convert(existing, crd)
        crd["spec"]["conversion"] = {"strategy": "None"}
    if changes := breaking_changes(existing, crd):
        log.warning(
            "the new CRD could strand or prune stored objects",
            crd=crd.name,
            count=len(changes),
            changes=changes[:_MOST_CHANGES_LOGGED],
        )
    # The server itself refuses to drop a version in which objects may be stored.
    existing["spec"] = existing["spec"] | crd["spec"]
    for part in _MARKS:
        others = {
            key: value
            for key, value in getattr(existing.metadata, part).items()
            if _managers_of(existing, "metadata", part, key) != {field_manager}
        }
        setattr(existing.metadata, part, others | getattr(crd.metadata, part))
    await client.update(existing)
    log.info("updated a CRD", crd=crd.name)


def _require_nothing_to_convert(existing: Unstructured, wanted: Unstructured) -> None:
    """Without the webhook such objects would be relabelled, and lose the fields that differ."""
    [storage] = [version["name"] for version in wanted["spec"]["versions"] if version["storage"]]
    if others := sorted(set(existing["status"]["storedVersions"]) - {storage}):
        raise CodegenError(
            f"{existing.name} may have objects stored as {', '.join(others)}, which only its "
            f"conversion webhook can turn into {storage}. Keep the webhook until "
            f"`ctrlpy migrate {existing.name}` has set its status.storedVersions to [{storage}]"
        )


def _client_config(crd: Unstructured) -> dict[str, Any]:
    """That of its conversion webhook, and empty if it has none."""
    config: dict[str, Any] = crd["spec"].get("conversion", {}).get("webhook", {})
    return config.get("clientConfig") or {}


def _managers_of(crd: Resource, *path: str) -> set[str]:
    """The field managers of this field."""
    found = set()
    for entry in crd.metadata.managed_fields:
        fields: Any = entry.fields_v1
        for step in path:
            fields = (fields or {}).get(f"f:{step}")
        if fields is not None:
            found.add(entry.manager or "")
    return found
