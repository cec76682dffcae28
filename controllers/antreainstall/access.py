"""What the reconciler watches, and the rights that it needs."""

from controllers.antreainstall.models import (
    CLUSTER_OPERATOR,
    INSTALL,
    NAMESPACE,
    NETWORK,
    ClusterOperator,
    Network,
    NetworkOperator,
)
from controllers.antreainstall.rollout import KINDS
from ctrlpy import Builder, Resource, Unstructured
from ctrlpy.api.core_v1 import ConfigMap, Pod

_RBAC = "rbac.authorization.k8s.io/v1"
_INSTALLED = {
    "v1": ("ConfigMap", "Secret", "Service", "ServiceAccount"),
    "apps/v1": ("DaemonSet", "Deployment"),
    _RBAC: ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    "apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "apiregistration.k8s.io/v1": ("APIService",),
    "admissionregistration.k8s.io/v1": (
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ),
}


def declare(builder: Builder) -> None:
    for name, workload in KINDS.items():
        _watch(builder, workload, name, namespace=NAMESPACE)
    _watch(builder, Network, NETWORK, optional=True)
    _watch(builder, NetworkOperator, NETWORK, optional=True)
    _watch(builder, ClusterOperator, CLUSTER_OPERATOR, optional=True)

    for api_version, kinds in _INSTALLED.items():
        for kind in kinds:
            builder.needs(Unstructured.of(api_version, kind), "apply", "delete", namespace="*")
    # No Namespace is ever deleted, but OpenShift demands that right of whoever adopts one.
    builder.needs(Unstructured.of("v1", "Namespace"), "apply", "delete", namespace="*")
    # Antrea's roles grant rights that the operator has no use for itself.
    for kind in ("ClusterRole", "Role"):
        builder.needs(Unstructured.of(_RBAC, kind), "bind", "escalate", namespace="*")
    builder.needs(ConfigMap, "list", namespace=NAMESPACE)
    builder.needs(Pod, "deletecollection", namespace=NAMESPACE)

    builder.needs(Network, "patch", names=[NETWORK])
    # OpenShift demands this of whoever makes the Network an owner.
    builder.needs(Network, "update", subresource="finalizers", names=[NETWORK])
    builder.needs(ClusterOperator, "create")
    for subresource in (None, "status"):
        builder.needs(ClusterOperator, "patch", subresource=subresource, names=[CLUSTER_OPERATOR])


def _watch(
    builder: Builder,
    kind: type[Resource],
    name: str,
    *,
    namespace: str | None = None,
    optional: bool = False,
) -> None:
    # Untyped, so that an object that does not fit its model still starts the pass that says so.
    of = kind.definition
    builder.watches(
        Unstructured.of(of.gvk.api_version, of.gvk.kind, scope=of.scope),
        lambda obj: [INSTALL] if obj.name == name else [],
        namespace=namespace,
        optional=optional,
    )
