"""Each host of an Ingress gets a DNSRecord that points at its load balancer."""

import hashlib

from controllers.providerlocal.extensions import SecretRef
from controllers.providerlocal.kinds import DNSRecord, DNSRecordSpec
from controllers.providerlocal.names import EXTENSION, PROVIDER
from controllers.providerlocal.operations import ANNOTATION, is_due, is_migrated, requested
from ctrlpy import Builder, Forbidden, ObjectMeta, Reconciler, owners
from ctrlpy.api.networking_v1 import Ingress

_LABELS = {"origin": "provider-local", "for": "ingress"}
_LONGEST_STEM = 244


def record_name(ingress: Ingress, host: str) -> str:
    stem = ingress.name[:_LONGEST_STEM].rstrip(".-")
    return f"{stem}-{hashlib.sha256(host.encode()).hexdigest()[:8]}"


class IngressReconciler(Reconciler[Ingress]):
    name = "ingress"
    concurrency = 5

    def setup(self, builder: Builder) -> None:
        self.client = self.client.with_field_manager(EXTENSION)
        builder.owns(DNSRecord)

    async def reconcile(self, ingress: Ingress) -> None:
        hosts = {record_name(ingress, host): host for host in _hosts(ingress)}
        if ip := _ip(ingress):
            for name, host in hosts.items():
                record = await self.client.apply(_record(name, host, ip), owner=ingress)
                if _is_outdated(record):
                    request = {"metadata": {"annotations": {ANNOTATION: "reconcile"}}}
                    await self.client.patch(record, request)
        owned = await self.client.list(
            DNSRecord, namespace=ingress.namespace, labels=_LABELS, owner=ingress
        )
        for record in owned:
            stale = record.name not in hosts and not record.deleting
            if stale and owners.is_controlled_by(record, ingress):
                try:
                    await self.client.delete(record)
                except Forbidden:
                    # Gardener's ClusterRole for the extension does not allow it.
                    advice = "delete it yourself, or allow the extension to delete DNSRecords"
                    self.events.warning(ingress, "StaleRecord", f"{record} is unused; {advice}")

    def summary(self, ingress: Ingress) -> str:
        ip = _ip(ingress)
        return f"{', '.join(_hosts(ingress)) or 'No host'} at {ip}" if ip else "Waiting for an IP"


def _hosts(ingress: Ingress) -> list[str]:
    return sorted({rule.host for rule in ingress.spec.rules if rule.host})


def _ip(ingress: Ingress) -> str | None:
    return next((point.ip for point in ingress.status.load_balancer.ingress if point.ip), None)


def _record(name: str, host: str, ip: str) -> DNSRecord:
    confirmation = {"confirmation.gardener.cloud/deletion": "true"}
    return DNSRecord(
        metadata=ObjectMeta(name=name, labels=_LABELS, annotations=confirmation),
        spec=DNSRecordSpec(
            type=PROVIDER,
            name=host,
            record_type="AAAA" if ":" in ip else "A",
            values=[ip],
            secret_ref=SecretRef(name="provider-local-is-awesome"),
        ),
    )


def _is_outdated(record: DNSRecord) -> bool:
    """Its spec has changed, and nothing else will make its controller look."""
    if requested(record) or is_migrated(record) or is_due(record, on_spec_change=False):
        return False
    return record.status.observed_generation != record.metadata.generation
