"""The ClusterSet plugin, with a count of the clusters that it decodes."""

from typing import Any
from unittest import mock

from prometheus_client import Counter

import ctrlpy
from controllers.clusterset import ClusterSetPlugin
from controllers.clusterset.clusters import SveltosCluster
from ctrlpy.model.managed_fields import from_stored_json

_DECODES = Counter("benchmark_cluster_decodes_total", "Clusters decoded from their JSON.")


def _counted_decode(kind: Any, raw: bytes) -> Any:
    if issubclass(kind, SveltosCluster):
        _DECODES.inc()
    return from_stored_json(kind, raw)


if __name__ == "__main__":
    with mock.patch("ctrlpy.cache.entry.from_stored_json", _counted_decode):
        ctrlpy.main(ClusterSetPlugin())
