"""Which CRDs an operator needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ctrlpy.codegen.crds import crd_for, crd_name, schemaless_crd_for
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.controller.builder import Kinds, Relation
from ctrlpy.manager import Plugin
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import MetadataOnly, Resource, Unstructured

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


def defined_crds(spec: OperatorSpec) -> list[Unstructured]:
    """The CRDs of the kinds that the manager's parts define, in order of name."""
    crds = (joint_crd(spec, name, parts) for name, parts in definers(spec).items())
    return sorted(crds, key=lambda crd: crd.name)


def definers(spec: OperatorSpec) -> dict[str, dict[str, list[type[Resource]]]]:
    """For the name of each CRD, the parts that define it and their versions."""
    found: dict[str, dict[str, list[type[Resource]]]] = {}
    for need in _needs(spec):
        if need.defined:
            parts = found.setdefault(crd_name(*need.versions), {})
            parts.setdefault(need.part, []).extend(need.versions)
    return found


def joint_crd(
    spec: OperatorSpec, name: str, parts: Mapping[str, Sequence[type[Resource]]]
) -> Unstructured:
    """The CRD with the versions of all these parts. Of two models of one, the earlier counts."""
    models = [model for versions in parts.values() for model in versions]
    webhooks = spec.webhooks
    if not (converted := webhooks and webhooks.conversion_of(name)):
        return crd_for(*_by_version(models).values())
    convertible, conversion = converted
    if strays := _by_version(models).keys() - _by_version(convertible).keys():
        raise CodegenError(
            f"the conversion webhook of {name} does not convert {', '.join(sorted(strays))}; "
            "give it every version that the operator defines"
        )
    # A part that lists the same models has the say on which is stored.
    first = next(iter(parts.values()))
    crd = crd_for(*(dict.fromkeys(first) if {*first} == {*convertible} else convertible))
    crd["spec"]["conversion"] = conversion
    return crd


def stand_in_crds(spec: OperatorSpec) -> list[Unstructured]:
    """CRDs without a schema, for the kinds that are only used."""
    needs = list(_needs(spec))
    defined = {_group_kind(need.versions[0]) for need in needs if need.defined}
    used: dict[tuple[str, str], dict[str, type[Resource]]] = {}
    for kind in (kind for need in needs for kind in need.versions):
        if _group_kind(kind) not in defined:
            versions = used.setdefault(_group_kind(kind), {})
            # Of two partial models, the one with a status decides on the subresource.
            version = kind.definition.gvk.version
            if version not in versions or "status" in kind.model_fields:
                versions[version] = kind
    return [schemaless_crd_for(*versions.values()) for versions in used.values()]


def _needs(spec: OperatorSpec) -> Iterator[_Need]:
    of_plugins = [
        _Need(plugin.name, _versions(kind), defined)
        for plugin in spec.parts
        if isinstance(plugin, Plugin)
        for kinds, defined in ((plugin.defines, True), (plugin.uses, False))
        for kind in kinds
    ]
    yield from of_plugins
    listed = {_group_kind(kind) for need in of_plugins for kind in need.versions}
    for declaration in spec.declarations:
        reconciler = declaration.reconciler
        # A reconciler on its own defines what it reconciles or owns, and uses the rest.
        for trigger in declaration.triggers:
            versions = list(_modelled(trigger.kinds.values()))
            defined = trigger.relation is not Relation.WATCHED and not trigger.optional
            if versions and reconciler not in spec.from_plugins:
                yield _Need(reconciler.name, versions, defined)
            elif versions and defined and not listed.intersection(map(_group_kind, versions)):
                raise CodegenError(
                    f"{reconciler.name} needs the kind {versions[0].__name__}: list it in its "
                    "plugin's `defines` to have a CRD made, or in `uses` if it is someone else's"
                )
    if webhooks := spec.webhooks:
        converters = webhooks.conversions.values()
        for each in webhooks.served:
            if each.hook in spec.from_plugins:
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


def _by_version(models: Iterable[type[Resource]]) -> dict[str, type[Resource]]:
    found: dict[str, type[Resource]] = {}
    for model in models:
        found.setdefault(model.definition.gvk.version, model)
    return found
