"""Which CRDs an operator needs, and installing them without touching anyone else's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ctrlpy.applyset import wait_until_served
from ctrlpy.client import Client
from ctrlpy.client.agreement import digest, digest_annotation
from ctrlpy.codegen.crds import crd_for, schemaless_crd_for
from ctrlpy.controller.builder import Kinds, Relation
from ctrlpy.manager import Manager, Plugin
from ctrlpy.model import MetadataOnly, Resource, Unstructured
from ctrlpy.rest import AlreadyExists, Conflict
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_BUILT_IN_GROUPS = frozenset(
    ["", "apps", "autoscaling", "batch", "policy", "flowcontrol.apiserver.k8s.io"]
    + [
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "apiextensions", "apiregistration", "authentication"),
            *("authorization", "certificates", "coordination", "discovery", "events"),
            *("networking", "node", "rbac.authorization", "resource", "scheduling", "storage"),
        )
    ]
)


class _Need(NamedTuple):
    part: str
    versions: Sequence[type[Resource]]
    defined: bool


def defined_crds(manager: Manager) -> list[tuple[str, Unstructured]]:
    """The CRDs of the kinds that the manager's parts define, each with the part's name."""
    found: dict[str, tuple[str, Unstructured]] = {}
    webhooks = manager._added_webhooks
    for need in _needs(manager):
        if need.defined:
            crd = crd_for(*need.versions)
            if webhooks and (converted := webhooks._conversion_of(crd.name)):
                versions, conversion = converted
                if not set(versions) <= set(need.versions):
                    crd = crd_for(*versions)
                crd["spec"]["conversion"] = conversion
            found.setdefault(crd.name, (need.part, crd))
    return list(found.values())


async def install_crds(client: Client, manager: Manager, *, stand_ins: bool) -> None:
    """With `stand_ins`, the kinds that are only used get CRDs too, without a schema."""
    if (webhooks := manager._added_webhooks) and webhooks._conversions:
        # A CRD that began without its conversion would relabel objects instead of converting them.
        await webhooks._bind()
    crds = defined_crds(manager) + (_stand_in_crds(manager) if stand_ins else [])
    installed = [crd for part, crd in crds if await _install(client, part, crd)]
    for crd in installed:
        await wait_until_served(client, crd)


def _stand_in_crds(manager: Manager) -> list[tuple[str, Unstructured]]:
    needs = list(_needs(manager))
    defined = {_group_kind(need.versions[0]) for need in needs if need.defined}
    used: dict[tuple[str, str], dict[str, type[Resource]]] = {}
    for kind in (kind for need in needs for kind in need.versions):
        if _group_kind(kind) not in defined:
            versions = used.setdefault(_group_kind(kind), {})
            # Of two partial models, the one with a status decides on the subresource.
            version = kind.definition.gvk.version
            if version not in versions or "status" in kind.model_fields:
                versions[version] = kind
    return [("stand-in", schemaless_crd_for(*versions.values())) for versions in used.values()]


def _needs(manager: Manager) -> Iterator[_Need]:
    for plugin in manager._parts:
        if isinstance(plugin, Plugin):
            yield from (_Need(plugin.name, _versions(kind), True) for kind in plugin.defines)
            yield from (_Need(plugin.name, _versions(kind), False) for kind in plugin.uses)
    for controller in manager._controllers:
        if controller.reconciler in manager._from_plugins:
            continue
        # A reconciler on its own defines what it reconciles or owns, and uses the rest.
        for trigger in controller.declaration.triggers:
            if versions := list(_modelled(trigger.kinds.values())):
                defined = trigger.relation is not Relation.WATCHED and not trigger.optional
                yield _Need(controller.name, versions, defined)
    if webhooks := manager._added_webhooks:
        converters = webhooks._conversions.values()
        for each in webhooks._served:
            if each.hook in manager._from_plugins:
                continue
            if each in converters:
                yield _Need(each.hook.name, list(each.kinds.values()), True)
            for kind in _modelled([*each.kinds.values(), *each.cached]):
                yield _Need(each.hook.name, [kind], False)


def _versions(kind: Kinds[Resource]) -> Sequence[type[Resource]]:
    return [kind] if isinstance(kind, type) else kind


def _modelled(kinds: Iterable[type[Resource]]) -> Iterator[type[Resource]]:
    for kind in kinds:
        built_in = kind.definition.gvk.group in _BUILT_IN_GROUPS
        if not built_in and not issubclass(kind, Unstructured | MetadataOnly):
            yield kind


def _group_kind(kind: type[Resource]) -> tuple[str, str]:
    return kind.definition.gvk.group, kind.definition.gvk.kind


async def _install(client: Client, part: str, crd: Unstructured) -> bool:
    """False if the CRD is someone else's."""
    field_manager = f"{part}-crds"
    client = client.with_field_manager(field_manager)
    stamp, wanted = digest_annotation(field_manager), digest(crd.to_dict())
    crd.metadata.annotations[stamp] = wanted
    while True:
        existing = await client.live.find(_CRD, crd.name)
        try:
            if existing is None:
                await client.create(crd)
            elif _schema_managers(existing) != {field_manager}:
                log.info("leaving a CRD as someone else installed it", crd=crd.name)
                return False
            elif existing.metadata.annotations.get(stamp) != wanted or _unwired(existing, crd):
                if (ours := _client_config(crd)) and "caBundle" in _client_config(existing):
                    ours["caBundle"] = _client_config(existing)["caBundle"]
                existing["spec"] = existing["spec"] | crd["spec"]
                existing.metadata.annotations |= crd.metadata.annotations
                await client.update(existing)
                log.info("updated a CRD", crd=crd.name)
        except (AlreadyExists, Conflict):
            continue
        return True


def _client_config(crd: Unstructured) -> dict[str, Any]:
    """That of its conversion webhook, and empty if it has none."""
    config: dict[str, Any] = crd["spec"].get("conversion", {}).get("webhook", {})
    return config.get("clientConfig") or {}


def _unwired(existing: Unstructured, wanted: Unstructured) -> bool:
    return bool(_client_config(wanted)) and not _client_config(existing)


def _schema_managers(crd: Resource) -> set[str | None]:
    entries = crd.metadata.managed_fields
    return {entry.manager for entry in entries if "f:versions" in entry.fields_v1.get("f:spec", {})}
