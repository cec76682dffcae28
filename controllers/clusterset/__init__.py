"""Sveltos's ClusterSet and Set: pick among the matching clusters, and replace failed picks."""

from controllers.clusterset.plugin import ClusterSetOptions, ClusterSetPlugin

__all__ = ["ClusterSetOptions", "ClusterSetPlugin"]
