"""What is wrong with a spec, and what in it has no effect."""

import re
from collections.abc import Iterator

from controllers.etcd.children import METRICS_PORT
from controllers.etcd.models import Etcd
from ctrlpy import Model, Selector, SelectorError, parse_quantity
from ctrlpy.api.core_v1 import PersistentVolumeClaim

_ABOUT_SECURITY = re.compile("tls|ssl|cert|auth|secur|secret|crypt|runas", re.IGNORECASE)


def faults(etcd: Etcd) -> Iterator[str]:
    spec = etcd.spec
    try:
        selector = Selector.parse(etcd.selector)
    except SelectorError as error:
        yield f"spec.selector: {error}"
    else:
        if not selector:
            yield "spec.selector is empty and would claim everything; select some of spec.labels"
        elif not selector.matches(etcd.child_labels):
            labels = ",".join(f"{key}={value}" for key, value in sorted(etcd.child_labels.items()))
            yield f"spec.selector ({selector}) must match the children's labels ({labels})"
    if spec.replicas < 0:
        yield "spec.replicas must not be negative"
    ports = {*etcd.ports.values(), METRICS_PORT}
    if len(ports) < 3 or not all(0 < port < 65536 for port in ports):
        yield (
            "spec.etcd.clientPort and serverPort must be two different ports from 1 to 65535, "
            f"other than {METRICS_PORT}"
        )
    for field, size in (
        ("etcd.quota", spec.etcd.quota),
        ("storageCapacity", spec.storage_capacity),
    ):
        try:
            if size is not None and not 1 <= parse_quantity(size) < 2**63:
                yield f"spec.{field} must be a size in bytes, such as 8Gi"
        except ValueError as error:
            yield f"spec.{field}: {error}"
    if not all(etcd.secrets.values()):
        yield "each Secret reference in spec.etcd needs a name"
    server = spec.etcd
    if server.tls and server.client_url_tls:
        yield "spec.etcd.tls is the former name of spec.etcd.clientUrlTls; remove one of them"
    if server.snapshot_count is not None and server.snapshot_count < 1:
        yield "spec.etcd.snapshotCount must be at least 1"
    if server.auth_secret_ref:
        yield (
            "spec.etcd.authSecretRef is refused, because no user or password would be set up; "
            "remove it, and use clientUrlTls"
        )
    if server.enable_grpc_gateway is False:
        yield "spec.etcd.enableGRPCGateway cannot be false, because the operator needs the gateway"
    for path in filter(_ABOUT_SECURITY.search, _unknown(spec, "spec")):
        yield f"{path} is unknown, and ignoring it might weaken security; remove it"


def ignored(etcd: Etcd) -> Iterator[str]:
    """For each field that is set and never acted on, what the user must not count on."""
    server = etcd.spec.etcd
    if etcd.spec.backup:
        yield "spec.backup is ignored: NO BACKUPS are taken"
    if server.defragmentation_schedule:
        yield "spec.etcd.defragmentationSchedule is ignored: nothing is defragmented"
    if any(each.namespace not in (None, "", etcd.namespace) for each in server.references.values()):
        yield f"namespaces of Secrets in spec.etcd are ignored: those of {etcd.namespace} are used"
    others = {
        "etcd.etcdDefragTimeout": server.etcd_defrag_timeout,
        "etcd.heartbeatDuration": server.heartbeat_duration,
        "etcd.wrapperPort": server.wrapper_port,
        "etcd.additionalAdvertisePeerURLs": server.additional_advertise_peer_urls,
        "memberNamePrefix": etcd.spec.member_name_prefix,
    }
    yield from (f"spec.{field} is ignored" for field, value in others.items() if value)
    for path in _unknown(etcd.spec, "spec"):
        if not _ABOUT_SECURITY.search(path):
            yield f"{path} is unknown and ignored"


def _unknown(part: Model, path: str) -> Iterator[str]:
    """The fields that a newer CRD has let through. Those of the Pods' own types are passed on."""
    yield from (f"{path}.{name}" for name in part.model_extra or ())
    for name, field in type(part).model_fields.items():
        inner = getattr(part, name)
        if isinstance(inner, Model) and name not in ("affinity", "resources"):
            yield from _unknown(inner, f"{path}.{field.alias}")


def ignored_storage(etcd: Etcd, claim: PersistentVolumeClaim) -> Iterator[str]:
    """The storage fields that differ from the claim template, which cannot change."""
    spec, size = etcd.spec, claim.spec.resources.requests.get("storage", 0)
    differs = {
        "volumeClaimTemplate": spec.volume_claim_template not in (None, "", claim.name),
        "storageClass": spec.storage_class not in (None, "", claim.spec.storage_class_name),
        "storageCapacity": parse_quantity(spec.storage_capacity or size) != parse_quantity(size),
    }
    for field in filter(differs.get, differs):
        yield f"spec.{field} is ignored: the existing volume claim template is kept"
