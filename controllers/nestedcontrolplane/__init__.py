"""Cluster API's NestedControlPlane: a Kubernetes control plane that runs as Pods of another."""

from controllers.nestedcontrolplane.plugin import NestedControlPlanePlugin

__all__ = ["NestedControlPlanePlugin"]
