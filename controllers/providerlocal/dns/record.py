"""A DNSRecord becomes a CoreDNS rewrite, if it is an API server's, and lines of the hosts file."""

import re

import anyio
import anyio.to_thread

from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler
from controllers.providerlocal.dns import hosts
from controllers.providerlocal.kinds import DNSRecord
from controllers.providerlocal.names import COREDNS_NAMESPACE, GARDEN_NAMESPACE
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Builder, Request, conditions
from ctrlpy.api.core_v1 import ConfigMap, Namespace

_CONFIG_MAP = "coredns-custom"
_API_SERVER = re.compile(r"api\..*\.local\.gardener\.cloud")
_ZONES = "high-availability-config.resources.gardener.cloud/zones"
_CREATED = "Created"


def rewrite_rule(domain: str, namespace: Namespace, cluster: Cluster) -> str:
    zones = set(filter(None, namespace.metadata.annotations.get(_ZONES, "").split(",")))
    suffix = f"--{zones.pop()}" if len(zones) == 1 and cluster.multi_zone else ""
    # The domain is also the ConfigMap's key, in which the dot is the only special character.
    pattern = domain.replace(".", r"\.")
    gateway = f"istio-ingressgateway.istio-ingress{suffix}.svc.cluster.local"
    return f"rewrite stop name regex {pattern} {gateway} answer auto"


class DNSRecordReconciler(ExtensionReconciler[DNSRecord]):
    name = "dnsrecord"
    finalizer = "extensions.gardener.cloud/dnsrecord"
    kind = DNSRecord
    concurrency = 1
    # All records share the hosts file, and namesakes decide together.
    shardable = False

    def __init__(self, options: ProviderLocalOptions) -> None:
        super().__init__(options)
        # All records share one ConfigMap and one file, whatever the concurrency.
        self._publishing = anyio.Lock()

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        builder.index(DNSRecord, _domains)
        builder.watches(
            ConfigMap,
            self._all_records,
            fields=f"metadata.name={_CONFIG_MAP}",
            when=lambda old, new: False,
        )
        builder.needs(ConfigMap, "get", "patch", namespace="*", names=[_CONFIG_MAP])
        builder.needs(Namespace, "get")

    def needs_cluster(self, record: DNSRecord) -> bool:
        return record.namespace != GARDEN_NAMESPACE

    async def on_reconcile(self, record: DNSRecord, cluster: Cluster) -> None:
        rewritten = False
        try:
            async with self._publishing:
                if _API_SERVER.fullmatch(record.spec.name):
                    await self._add_rewrite(record, cluster)
                    rewritten = True
                await self._set_hosts(record.spec.name, [record, *await self._namesakes(record)])
        except Exception as error:
            # False tells a deletion that there is nothing to clean up.
            if rewritten and conditions.is_false(record, _CREATED):
                conditions.remove(record, _CREATED)
            elif not rewritten and conditions.get(record, _CREATED) is None:
                message = conditions.message_for(error)
                conditions.mark_false(record, _CREATED, reason="Error", message=message)
            raise
        conditions.mark_true(record, _CREATED, reason="Success", message="The record is in place")

    async def on_delete(self, record: DNSRecord, cluster: Cluster) -> None:
        if not conditions.is_false(record, _CREATED):
            await self.on_migrate(record, cluster)

    async def on_migrate(self, record: DNSRecord, _: Cluster) -> None:
        async with self._publishing:
            remaining = await self._namesakes(record)
            if _API_SERVER.fullmatch(record.spec.name) and not remaining:
                config = await self.client.find(ConfigMap, _CONFIG_MAP, COREDNS_NAMESPACE)
                if config and _key(record) in config.data:
                    await self.client.patch(config, {"data": {_key(record): None}})
            await self._set_hosts(record.spec.name, remaining)

    async def _add_rewrite(self, record: DNSRecord, cluster: Cluster) -> None:
        config = await self.client.get(ConfigMap, _CONFIG_MAP, COREDNS_NAMESPACE)
        namespace = await self.client.get(Namespace, record.namespace)
        rule = rewrite_rule(record.spec.name, namespace, cluster)
        if config.data.get(_key(record)) != rule:
            await self.client.patch(config, {"data": {_key(record): rule}})

    async def _set_hosts(self, domain: str, records: list[DNSRecord]) -> None:
        if self.options.write_hosts_file and not self.client.dry_run:
            addresses = [r for r in records if r.spec.record_type in ("A", "AAAA")]
            values = [value for record in addresses for value in record.spec.values]
            await anyio.to_thread.run_sync(hosts.set_host, self.options.hosts_file, domain, values)

    async def _namesakes(self, record: DNSRecord) -> list[DNSRecord]:
        """The other records for the same domain, such as its AAAA next to its A."""
        index = (_domains, record.spec.name)
        found = await self.client.list(DNSRecord, index=index, skip_undecodable=True)
        return [other for other in found if other.key != record.key and self.is_in_force(other)]

    async def _all_records(self, _: ConfigMap) -> list[Request]:
        return await self.client.keys(DNSRecord)


def _domains(record: DNSRecord) -> list[str]:
    return [record.spec.name]


def _key(record: DNSRecord) -> str:
    return f"{record.spec.name}.override"
