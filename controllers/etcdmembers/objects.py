"""What a StatefulSet needs so that its members can be kept, and its PodDisruptionBudget."""

from collections.abc import Mapping

from controllers.etcdmembers.gateway import etcd_container
from controllers.etcdmembers.record import Record, Site
from controllers.etcdmembers.survey import PEER_URL
from ctrlpy import LabelSelector, ObjectMeta
from ctrlpy.api.apps_v1 import StatefulSet, StatefulSetUpdateStrategy
from ctrlpy.api.core_v1 import Affinity, PodAffinityTerm, PodAntiAffinity, WeightedPodAffinityTerm
from ctrlpy.api.policy_v1 import PodDisruptionBudget, PodDisruptionBudgetSpec

POD_NAME = "statefulset.kubernetes.io/pod-name"


def prepare(workload: StatefulSet, site: Site, record: Record) -> None:
    """Edit the wanted StatefulSet. Only the operator replaces its Pods from then on."""
    workload.metadata.annotations |= record.annotations
    workload.spec.update_strategy = StatefulSetUpdateStrategy(type="OnDelete")
    template = workload.spec.template
    template.metadata.annotations |= {PEER_URL: site.peer_url("*", tls=record.peer_tls)}
    etcd_container(template.spec).termination_message_policy = "FallbackToLogsOnError"
    affinity = template.spec.affinity or Affinity()
    if not affinity.pod_anti_affinity:
        apart = PodAffinityTerm(
            label_selector=workload.spec.selector, topology_key="kubernetes.io/hostname"
        )
        preferred = [WeightedPodAffinityTerm(weight=100, pod_affinity_term=apart)]
        affinity.pod_anti_affinity = PodAntiAffinity(
            preferred_during_scheduling_ignored_during_execution=preferred
        )
    template.spec.affinity = affinity


def disruption_budget(site: Site, size: int, labels: Mapping[str, str]) -> PodDisruptionBudget:
    pods = {"key": POD_NAME, "operator": "In", "values": [*map(site.pod, range(size))]}
    spec = PodDisruptionBudgetSpec(
        selector=LabelSelector.from_dict({"matchExpressions": [pods]}),
        # A single member has no quorum to keep, and would block every drain.
        min_available=size // 2 + 1 if size > 1 else 0,
        unhealthy_pod_eviction_policy="AlwaysAllow",
    )
    metadata = ObjectMeta(name=site.workload, namespace=site.namespace, labels=dict(labels))
    return PodDisruptionBudget(metadata=metadata, spec=spec)
