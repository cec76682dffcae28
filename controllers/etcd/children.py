"""The objects that an Etcd wants."""

import hashlib
import json
from typing import Any

from controllers.etcd.layout import Layout
from controllers.etcd.models import Etcd
from ctrlpy import manifests, parse_quantity
from ctrlpy.api.apps_v1 import StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Service

METRICS_PORT = 2381
_IMAGE = "registry.k8s.io/etcd:3.6.5-0"
_HOME = "/var/etcd"


def service(etcd: Etcd, name: str, *, headless: bool) -> Service:
    ports = [{"name": role, "port": port, "targetPort": port} for role, port in etcd.ports.items()]
    spec = {"type": "ClusterIP", "selector": etcd.pod_selector, "ports": ports}
    # Members must find each other before any is ready, since readiness takes a quorum.
    peering = {"clusterIP": "None", "publishNotReadyAddresses": True} if headless else {}
    return Service.from_dict({"metadata": _metadata(etcd, name), "spec": spec | peering})


def config_map(etcd: Etcd, layout: Layout) -> ConfigMap:
    metadata = _metadata(etcd, layout.config.name) | {"annotations": layout.record}
    return ConfigMap.from_dict({"metadata": metadata, "data": _config_files(etcd, layout)})


def stateful_set(etcd: Etcd, layout: Layout) -> StatefulSet:
    files = json.dumps(_config_files(etcd, layout), sort_keys=True)
    checksum = {"checksum/etcd-configmap": hashlib.sha256(files.encode()).hexdigest()}
    annotations = etcd.spec.annotations
    spec = {
        "replicas": etcd.spec.replicas,
        "selector": {"matchLabels": etcd.pod_selector},
        "serviceName": layout.peer.name,
        # One member alone never becomes ready, so all must start together.
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "RollingUpdate"},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        "volumeClaimTemplates": _claim_templates(etcd, layout),
        "template": {
            "metadata": {"labels": etcd.child_labels, "annotations": annotations | checksum},
            "spec": _pod(etcd, layout),
        },
    }
    metadata = _metadata(etcd, layout.workload.name) | {"annotations": annotations | layout.record}
    return StatefulSet.from_dict({"metadata": metadata, "spec": spec})


def needs_recreation(current: StatefulSet, wanted: StatefulSet) -> bool:
    """Whether they differ in a field that the server does not let change."""
    return not current.spec.volume_claim_templates or any(
        getattr(current.spec, field) != getattr(wanted.spec, field)
        for field in ("selector", "service_name", "pod_management_policy")
    )


def _metadata(etcd: Etcd, name: str) -> dict[str, Any]:
    return {"name": name, "namespace": etcd.namespace, "labels": etcd.child_labels}


def _config_files(etcd: Etcd, layout: Layout) -> dict[str, str]:
    """With a configuration file etcd ignores its flags, so each member needs its own."""
    server, compaction = etcd.spec.etcd, etcd.spec.shared_config
    client_port, peer_port = etcd.ports["client"], layout.peer_port
    scheme = "https" if server.tls else "http"
    pods = [f"{layout.workload.name}-{index}" for index in range(layout.size)]
    hosts = {pod: f"{pod}.{layout.peer.name}.{etcd.namespace}.svc" for pod in pods}
    shared: dict[str, object] = {
        "data-dir": f"{_HOME}/data/new.etcd",
        "listen-client-urls": f"{scheme}://0.0.0.0:{client_port}",
        "listen-peer-urls": f"http://0.0.0.0:{peer_port}",
        "listen-metrics-urls": f"http://0.0.0.0:{METRICS_PORT}",
        "initial-cluster": ",".join(f"{pod}=http://{hosts[pod]}:{peer_port}" for pod in pods),
        "initial-cluster-state": "new",
        "initial-cluster-token": etcd.metadata.uid,
        "snapshot-count": 75000,
        "quota-backend-bytes": int(parse_quantity(server.quota or "8Gi")),
        "metrics": server.metrics or "basic",
        "auto-compaction-mode": compaction.auto_compaction_mode or "periodic",
        "auto-compaction-retention": compaction.auto_compaction_retention or "30m",
    }
    if server.tls:
        shared["client-transport-security"] = {
            "cert-file": f"{_HOME}/ssl/server/tls.crt",
            "key-file": f"{_HOME}/ssl/server/tls.key",
            "trusted-ca-file": f"{_HOME}/ssl/ca/ca.crt",
            "client-cert-auth": True,
        }
    return {
        f"{pod}.yaml": manifests.dump_yaml(
            {
                "name": pod,
                "advertise-client-urls": f"{scheme}://{host}:{client_port}",
                "initial-advertise-peer-urls": f"http://{host}:{peer_port}",
                **shared,
            }
        )
        for pod, host in hosts.items()
    }


def _pod(etcd: Etcd, layout: Layout) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [
        {"name": "etcd-config-files", "configMap": {"name": layout.config.name}}
    ]
    mounts: list[dict[str, Any]] = [
        {"name": layout.claim, "mountPath": f"{_HOME}/data"},
        {"name": "etcd-config-files", "mountPath": f"{_HOME}/config", "readOnly": True},
    ]
    for folder, secret in etcd.secrets.items():
        name = f"etcd-tls-{folder}"
        source: dict[str, Any] = {"secretName": secret}
        if folder == "ca":
            # Such a Secret often holds the authority's key too, which no member may read.
            source["items"] = [{"key": "ca.crt", "path": "ca.crt"}]
        volumes.append({"name": name, "secret": source})
        mounts.append({"name": name, "mountPath": f"{_HOME}/ssl/{folder}", "readOnly": True})
    ports = etcd.ports | {"metrics": METRICS_PORT}
    container = {
        "name": "etcd",
        "image": etcd.spec.etcd.image or _IMAGE,
        "command": ["etcd", f"--config-file={_HOME}/config/$(POD_NAME).yaml"],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
        "readinessProbe": {"httpGet": {"path": "/health", "port": METRICS_PORT}},
        "livenessProbe": {"tcpSocket": {"port": METRICS_PORT}},
        # etcd opens this port only once it has read its whole log, which can take minutes.
        "startupProbe": {"tcpSocket": {"port": METRICS_PORT}, "failureThreshold": 60},
        "volumeMounts": mounts,
    }
    if resources := etcd.spec.etcd.resources:
        container["resources"] = resources.to_dict()
    # A Service named "etcd" would otherwise set ETCD_* variables, which etcd takes for settings.
    pod = {"containers": [container], "volumes": volumes, "enableServiceLinks": False}
    if etcd.spec.priority_class_name:
        pod["priorityClassName"] = etcd.spec.priority_class_name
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
