"""kubernetes-asyncio's models as input."""

import datetime
import functools
import re
import sys
from typing import Any

_MICRO_TIMES = {"acquireTime", "renewTime", "pingTime", "eventTime", "lastObservedTime"}
_MODEL_NAME = re.compile(
    r"(?P<group>[A-Z][a-z]+)?(?P<version>V\d+(?:(?:alpha|beta)\d+)?)(?P<kind>.+)"
)
_GROUPS = {
    "": "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node "
    "PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota "
    "Secret Service ServiceAccount",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "authentication.k8s.io": "SelfSubjectReview TokenRequest TokenReview",
    "authorization.k8s.io": "LocalSubjectAccessReview SelfSubjectAccessReview "
    "SelfSubjectRulesReview SubjectAccessReview",
    "autoscaling": "HorizontalPodAutoscaler Scale",
    "batch": "CronJob Job",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle PodCertificateRequest",
    "coordination.k8s.io": "Lease LeaseCandidate",
    "discovery.k8s.io": "EndpointSlice",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "policy": "Eviction PodDisruptionBudget",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate "
    "ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment "
    "VolumeAttributesClass",
}


def to_wire(obj: object) -> dict[str, Any] | None:
    """The JSON form of a kubernetes-asyncio model, or None for anything else."""
    model = _model_class(type(obj)) if "kubernetes_asyncio" in sys.modules else None
    if model is None:
        return None
    wire: dict[str, Any] = _plain(obj)
    return _type_fields(model.__name__) | wire if hasattr(obj, "api_version") else wire


def _model_class(cls: type) -> type | None:
    package = "kubernetes_asyncio.client.models."
    return next((base for base in cls.__mro__ if base.__module__.startswith(package)), None)


@functools.cache
def _type_fields(class_name: str) -> dict[str, str]:
    if name := _MODEL_NAME.fullmatch(class_name):
        for group, kinds in _GROUPS.items():
            if name["kind"] in kinds.split():
                group = "events.k8s.io" if name["group"] == "Events" else group
                api_version = f"{group}/{name['version'].lower()}".lstrip("/")
                return {"apiVersion": api_version, "kind": name["kind"]}
    return {}


def _plain(value: Any, *, micro_time: bool = False) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, datetime.datetime):
        # The server insists on a zone, and for a MicroTime on exactly six decimals.
        utc = value.astimezone(datetime.UTC) if value.tzinfo else value
        precision = "microseconds" if micro_time else "seconds"
        return utc.replace(tzinfo=None).isoformat(timespec=precision) + "Z"
    if hasattr(value, "attribute_map"):
        return {
            wire: _plain(field, micro_time=wire in _MICRO_TIMES)
            for name, wire in value.attribute_map.items()
            if (field := getattr(value, name)) is not None
        }
    return value
