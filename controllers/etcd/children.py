"""The objects that an Etcd wants."""

import hashlib
import json
from typing import Any

from controllers.etcd.layout import Layout
from controllers.etcd.models import CaReference, ClientService, Etcd
from controllers.etcdmembers import objects
from controllers.etcdmembers.record import Record
from ctrlpy import manifests, parse_quantity
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Pod, Service, Volume

METRICS_PORT = 2381
CONFIG_VOLUME = "etcd-config-files"
_USER = 65532
_IMAGE = "registry.k8s.io/etcd:3.6.5-0"
_HOME = "/var/etcd"


def service(etcd: Etcd, name: str, *, headless: bool) -> Service:
    ports = [{"name": role, "port": port, "targetPort": port} for role, port in etcd.ports.items()]
    spec: dict[str, Any] = {"type": "ClusterIP", "selector": etcd.pod_selector, "ports": ports}
    metadata = _metadata(etcd, name)
    if headless:
        # Members must find each other before any is ready, since readiness takes a quorum.
        spec |= {"clusterIP": "None", "publishNotReadyAddresses": True}
    else:
        extras = etcd.spec.etcd.client_service or ClientService()
        metadata["labels"] = extras.labels | etcd.child_labels
        if extras.annotations:
            metadata["annotations"] = extras.annotations
        if extras.traffic_distribution:
            spec["trafficDistribution"] = extras.traffic_distribution
    return Service.from_dict({"metadata": metadata, "spec": spec})


def config_map(etcd: Etcd, layout: Layout, record: Record) -> ConfigMap:
    metadata = _metadata(etcd, layout.config.name) | {"annotations": layout.annotations(record)}
    return ConfigMap.from_dict({"metadata": metadata, "data": _config_files(etcd, layout, record)})


def image(etcd: Etcd, record: Record) -> str:
    return etcd.spec.etcd.image or record.image or _IMAGE


def stateful_set(etcd: Etcd, layout: Layout, record: Record) -> StatefulSet:
    # Who the members are is left out, so that a resize restarts nobody.
    settings = json.dumps(_settings(etcd, layout, record), sort_keys=True)
    checksum = {"checksum/etcd-configmap": hashlib.sha256(settings.encode()).hexdigest()}
    annotations = etcd.spec.annotations
    spec = {
        "replicas": record.size if etcd.spec.replicas else 0,
        "selector": {"matchLabels": etcd.pod_selector},
        "serviceName": layout.peer.name,
        # One member alone never becomes ready, so all must start together.
        "podManagementPolicy": "Parallel",
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        "volumeClaimTemplates": _claim_templates(etcd, layout),
        "template": {
            "metadata": {"labels": etcd.child_labels, "annotations": annotations | checksum},
            "spec": _pod(etcd, layout, record),
        },
    }
    metadata = _metadata(etcd, layout.workload.name)
    metadata["annotations"] = annotations | layout.annotations(record)
    workload = StatefulSet.from_dict({"metadata": metadata, "spec": spec})
    objects.prepare(workload, layout.site, record)
    return workload


def secret_volumes(etcd: Etcd) -> list[Volume]:
    volumes = []
    for folder, reference in etcd.spec.etcd.references.items():
        source: dict[str, Any] = {"secretName": reference.name}
        if isinstance(reference, CaReference):
            # Such a Secret often holds the authority's key too, which no member may read.
            source["items"] = [{"key": reference.data_key or "ca.crt", "path": "ca.crt"}]
        volumes.append(Volume.from_dict({"name": f"etcd-tls-{folder}", "secret": source}))
    return volumes


def trusts_peers(pod: Pod) -> bool:
    return any(volume.name == "etcd-tls-peer-ca" for volume in pod.spec.volumes)


def needs_recreation(current: StatefulSet, wanted: StatefulSet) -> bool:
    """Whether they differ in a field that the server does not let change."""
    return not current.spec.volume_claim_templates or any(
        getattr(current.spec, field) != getattr(wanted.spec, field)
        for field in ("selector", "service_name", "pod_management_policy")
    )


def _metadata(etcd: Etcd, name: str) -> dict[str, Any]:
    return {"name": name, "namespace": etcd.namespace, "labels": etcd.child_labels}


def _config_files(etcd: Etcd, layout: Layout, record: Record) -> dict[str, str]:
    """With a configuration file etcd ignores its flags, so each member needs its own."""
    site, scheme = layout.site, _scheme(etcd.spec.etcd.client_tls is not None)
    pods = {ordinal: site.pod(ordinal) for ordinal in range(record.size)}
    return {
        f"{pod}.yaml": manifests.dump_yaml(
            {
                "name": pod,
                "advertise-client-urls": f"{scheme}://{site.host(pod)}:{etcd.ports['client']}",
                "initial-advertise-peer-urls": site.peer_url(pod, tls=record.peer_tls),
                **record.bootstrap(site, ordinal),
                **_settings(etcd, layout, record),
            }
        )
        for ordinal, pod in pods.items()
    }


def _settings(etcd: Etcd, layout: Layout, record: Record) -> dict[str, object]:
    server, compaction = etcd.spec.etcd, etcd.spec.shared_config
    scheme = _scheme(server.client_tls is not None)
    settings: dict[str, object] = {
        "data-dir": f"{_HOME}/data/new.etcd",
        "listen-client-urls": f"{scheme}://0.0.0.0:{etcd.ports['client']}",
        "listen-peer-urls": f"{_scheme(record.peer_tls)}://0.0.0.0:{layout.peer_port}",
        "listen-metrics-urls": f"http://0.0.0.0:{METRICS_PORT}",
        "enable-grpc-gateway": True,
        "initial-cluster-token": etcd.metadata.uid,
        "snapshot-count": server.snapshot_count or 75000,
        "quota-backend-bytes": int(parse_quantity(server.quota or "8Gi")),
        "metrics": server.metrics or "basic",
        "auto-compaction-mode": compaction.auto_compaction_mode or "periodic",
        "auto-compaction-retention": compaction.auto_compaction_retention or "30m",
    }
    if server.backend_bbolt_freelist_type:
        settings["backend-bbolt-freelist-type"] = server.backend_bbolt_freelist_type
    if server.client_tls:
        settings["client-transport-security"] = _transport_security("")
    if peers := server.peer_url_tls:
        skip = {"skip-client-san-verification": True} if peers.skip_client_san_verification else {}
        settings["peer-transport-security"] = _transport_security("peer-") | skip
    return settings


def _scheme(tls: bool) -> str:
    return "https" if tls else "http"


def _transport_security(prefix: str) -> dict[str, object]:
    return {
        "cert-file": f"{_HOME}/ssl/{prefix}server/tls.crt",
        "key-file": f"{_HOME}/ssl/{prefix}server/tls.key",
        "trusted-ca-file": f"{_HOME}/ssl/{prefix}ca/ca.crt",
        "client-cert-auth": True,
    }


def _pod(etcd: Etcd, layout: Layout, record: Record) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [
        {"name": CONFIG_VOLUME, "configMap": {"name": layout.config.name}}
    ]
    mounts: list[dict[str, Any]] = [
        {"name": layout.claim, "mountPath": f"{_HOME}/data"},
        {"name": CONFIG_VOLUME, "mountPath": f"{_HOME}/config", "readOnly": True},
    ]
    for folder, volume in zip(etcd.secrets, secret_volumes(etcd), strict=True):
        volumes.append(volume.to_dict())
        mounts.append({"name": volume.name, "mountPath": f"{_HOME}/ssl/{folder}", "readOnly": True})
    listening, health = {"port": METRICS_PORT}, {"path": "/health", "port": METRICS_PORT}
    ports = etcd.ports | {"metrics": METRICS_PORT}
    container = {
        "name": "etcd",
        "image": image(etcd, record),
        "command": ["etcd", f"--config-file={_HOME}/config/$(POD_NAME).yaml"],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
        "readinessProbe": {"httpGet": health, "periodSeconds": 5, "timeoutSeconds": 5},
        "livenessProbe": {"tcpSocket": listening},
        # etcd opens this port only once it has read its whole log, which can take minutes.
        "startupProbe": {"tcpSocket": listening, "periodSeconds": 2, "failureThreshold": 300},
        "volumeMounts": mounts,
    }
    if resources := etcd.spec.etcd.resources:
        container["resources"] = resources.to_dict()
    # A Service named "etcd" would otherwise set ETCD_* variables, which etcd takes for settings.
    pod = {"containers": [container], "volumes": volumes, "enableServiceLinks": False}
    if etcd.spec.priority_class_name:
        pod["priorityClassName"] = etcd.spec.priority_class_name
    if etcd.spec.run_as_root is False:
        user = {"runAsUser": _USER, "runAsGroup": _USER, "fsGroup": _USER}
        pod["securityContext"] = {"runAsNonRoot": True, **user}
    if constraints := etcd.spec.scheduling_constraints:
        given = constraints.to_dict()
        pod |= {
            key: given[key] for key in ("affinity", "topologySpreadConstraints") if key in given
        }
    return pod


def _claim_templates(etcd: Etcd, layout: Layout) -> list[dict[str, Any]]:
    if (current := layout.workload.kept) and current.spec.volume_claim_templates:
        kept = [each.to_dict() for each in current.spec.volume_claim_templates]
        for template in kept:
            # Older servers add this as null, which would make the second pass apply again.
            template.get("metadata", {}).pop("creationTimestamp", None)
        return kept
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": etcd.spec.storage_capacity or "16Gi"}},
        "volumeMode": "Filesystem",
    }
    if etcd.spec.storage_class:
        spec["storageClassName"] = etcd.spec.storage_class
    # Spelt as the server stores it, so that the next pass wants exactly the same.
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Pending"}}
    return [head | {"metadata": {"name": layout.claim}, "spec": spec}]
