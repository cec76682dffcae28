"""What is wrong with a spec, and what in it has no effect."""

from collections.abc import Iterator

from controllers.etcd.children import METRICS_PORT
from controllers.etcd.models import Etcd
from ctrlpy import Selector, SelectorError, parse_quantity
from ctrlpy.api.core_v1 import PersistentVolumeClaim


def faults(etcd: Etcd) -> Iterator[str]:
    spec = etcd.spec
    try:
        selector = Selector.parse(spec.selector)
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
        yield "each Secret reference in spec.etcd.tls needs a name"


def ignored(etcd: Etcd) -> Iterator[str]:
    """For each field that is set and never acted on, what the user must not count on."""
    server = etcd.spec.etcd
    if etcd.spec.backup:
        yield "spec.backup is ignored: NO BACKUPS are taken"
    if server.defragmentation_schedule:
        yield "spec.etcd.defragmentationSchedule is ignored: nothing is defragmented"
    if server.auth_secret_ref:
        yield "spec.etcd.authSecretRef is ignored: no user or password is set up"
    references = server.tls.references.values() if server.tls else ()
    if any(each.namespace not in (None, "", etcd.namespace) for each in references):
        yield f"namespaces in spec.etcd.tls are ignored: the Secrets of {etcd.namespace} are used"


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
