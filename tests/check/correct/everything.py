"""A correct operator that does all that could be mistaken for a bug."""

import hashlib
import secrets
import time
from datetime import UTC, datetime

import ctrlpy
from ctrlpy import (
    ByAnnotations,
    Condition,
    Model,
    Reconciler,
    Resource,
    Result,
    RetryError,
    SyncReconciler,
    Unstructured,
    conditions,
    pki,
)
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.batch_v1 import Job
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Secret, Service
from ctrlpy.webhook import ConversionWebhook, MutatingWebhook

MARKS = ByAnnotations(owner_key="check.example.com/owner", kind_key="check.example.com/kind")
Licence = Unstructured.of("vendor.example.com/v1", "Licence")


class SiteSpec(Model):
    replicas: int = 1
    theme: str | None = None


class SiteStatus(Model):
    observed_generation: int | None = None
    conditions: list[Condition] = []
    notes: dict[str, str] = {}
    shards: list[str] = []


class Site(Resource, group="check.example.com", version="v2"):
    spec: SiteSpec
    status: SiteStatus = SiteStatus()


class OldSite(Resource, group="check.example.com", version="v1", kind="Site"):
    spec: SiteSpec
    status: SiteStatus = SiteStatus()


def make(kind, metadata, **fields):
    return kind.from_dict({"metadata": metadata, **fields})


class SiteConversion(ConversionWebhook[Site | OldSite]):
    async def convert(self, site, to):
        return to(spec=site.spec, status=site.status)


class DefaultTheme(MutatingWebhook[Site]):
    async def mutate(self, site, request):
        site.metadata.labels["theme"] = site.spec.theme or "plain"


class SiteReconciler(Reconciler[Site]):
    finalizer = "check.example.com/site"

    def setup(self, builder):
        for kind in (Secret, Service, Deployment, Job):
            builder.owns(kind)
        builder.owns(ConfigMap, ownership=MARKS)
        builder.owns(Namespace, ownership=MARKS)
        builder.references(Licence, lambda site: [site.name])

    async def reconcile(self, site):
        password = await self.credentials(site)
        ports = {"type": "NodePort", "ports": [{"port": 80}]}
        service = await self.client.apply(
            make(Service, {"name": site.name}, spec=ports), owner=site
        )
        site.status.notes["address"] = (
            f"{service.spec.cluster_ip}:{service.spec.ports[0].node_port}"
        )
        site.status.notes["checkedAt"] = datetime.now(UTC).isoformat()
        await self.shards(site)
        space = make(Namespace, {"name": self.namespace_of(site)})
        await self.client.apply(space, owner=site, ownership=MARKS)
        link = make(ConfigMap, {"name": "link", "namespace": space.name}, data={"to": site.name})
        await self.client.apply(link, owner=site, ownership=MARKS)
        lease = {"holderIdentity": secrets.token_hex()}
        await self.client.apply(make(Lease, {"name": site.name}, spec=lease), owner=site)
        self.events.normal(site, "Checked", f"Checked at {time.time()}")
        ready = await self.workloads(site, password)
        licence = await self.client.find(Licence, site.name, site.namespace)
        if not (licence and licence.get("status", {}).get("valid")):
            raise RetryError("waiting for the licence")
        if ready:
            conditions.mark_true(site, "Ready", reason="Serving")
        else:
            conditions.mark_false(site, "Ready", reason="Starting")
        return Result(requeue_after=60 if ready else 0.5)

    async def finalize(self, site):
        if space := await self.client.find(Namespace, self.namespace_of(site)):
            if not space.deleting:
                await self.client.delete(space)
            return Result(requeue_after=1)
        return None

    def namespace_of(self, site):
        return f"{site.name}-{site.metadata.uid[:8]}"

    async def credentials(self, site):
        found = await self.client.find(Secret, site.name, site.namespace)
        data = dict(found.data) if found else {"password": secrets.token_urlsafe().encode()}
        if not found:
            authority = await pki.Authority.generate(site.name, algorithm="ec")
            data |= {"ca.crt": authority.cert_pem, "ca.key": authority.key_pem}
        data["site.conf"] = b"replicas %d\npassword %s\n" % (site.spec.replicas, data["password"])
        wanted = make(Secret, {"name": site.name})
        wanted.data = data
        await self.client.apply(wanted, owner=site)
        return data["password"]

    async def shards(self, site):
        labels = {"site": site.name}
        shards = await self.client.list(ConfigMap, namespace=site.namespace, labels=labels)
        while len(shards) < site.spec.replicas:
            made = {"check.example.com/made": datetime.now(UTC).isoformat(timespec="seconds")}
            metadata = {"generateName": "shard-", "labels": labels, "annotations": made}
            shards.append(await self.client.create(make(ConfigMap, metadata), owner=site))
        while len(shards) > site.spec.replicas:
            await self.client.delete(shards.pop())
        site.status.shards = sorted(shard.name for shard in shards)
        site.status.notes["leader"] = site.status.shards[0]

    async def workloads(self, site, password):
        labels, containers = {"site": site.name}, [{"name": "main", "image": "site:1"}]
        job = {"template": {"spec": {"containers": containers, "restartPolicy": "Never"}}}
        await self.client.apply(make(Job, {"name": site.name}, spec=job), owner=site)
        marks = {"checksum": hashlib.sha256(password).hexdigest()}
        pod = {
            "metadata": {"labels": labels, "annotations": marks},
            "spec": {"containers": containers},
        }
        spec = {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": pod,
        }
        stored = await self.client.apply(
            make(Deployment, {"name": site.name}, spec=spec), owner=site
        )
        return stored.status.ready_replicas == site.spec.replicas


class TenantReconciler(SyncReconciler[Namespace]):
    def setup(self, builder):
        builder.reconciles(Namespace, labels={"tenant": "true"})
        builder.owns(ConfigMap)

    def reconcile(self, namespace):
        welcome = make(ConfigMap, {"name": "welcome", "namespace": namespace.name})
        self.client.apply(welcome, owner=namespace)


if __name__ == "__main__":
    ctrlpy.main(SiteReconciler(), TenantReconciler(), DefaultTheme(), SiteConversion())
