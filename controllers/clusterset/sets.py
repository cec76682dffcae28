"""ClusterSet and Set, in both API versions. They differ in the form of the selector."""

from typing import Annotated

from ctrlpy import Column, LabelSelector, Model, Resource
from ctrlpy.api.core_v1 import ObjectReference

GROUP = "lib.projectsveltos.io"


class _Spec(Model):
    cluster_refs: list[ObjectReference] = []
    """Clusters that match whatever their labels."""
    max_replicas: Annotated[int | None, Column("Max")] = None
    """How many of the matching clusters to pick. Without it, none is."""


class SetSpec(_Spec):
    cluster_selector: LabelSelector | None = None
    """The labels of the clusters that match. An empty selector matches none."""


class SetSpecV1alpha1(_Spec):
    cluster_selector: str | None = None
    """The labels of the clusters that match, such as "env=prod". A blank one matches none."""


class SetStatus(Model):
    matching_cluster_refs: list[ObjectReference] | None = None
    """The ready clusters that the selector finds, and those that the references name."""
    selected_cluster_refs: list[ObjectReference] | None = None
    """The picks among them."""


class ClusterSet(Resource, group=GROUP, version="v1beta1", scope="Cluster"):
    """Picks clusters from all namespaces."""

    spec: SetSpec = SetSpec()
    status: SetStatus = SetStatus()


class Set(Resource, group=GROUP, version="v1beta1"):
    """Picks clusters from its own namespace."""

    spec: SetSpec = SetSpec()
    status: SetStatus = SetStatus()


class ClusterSetV1alpha1(
    Resource, group=GROUP, version="v1alpha1", kind="ClusterSet", scope="Cluster"
):
    spec: SetSpecV1alpha1 = SetSpecV1alpha1()
    status: SetStatus = SetStatus()


class SetV1alpha1(Resource, group=GROUP, version="v1alpha1", kind="Set"):
    spec: SetSpecV1alpha1 = SetSpecV1alpha1()
    status: SetStatus = SetStatus()


AnySet = ClusterSet | Set | ClusterSetV1alpha1 | SetV1alpha1
