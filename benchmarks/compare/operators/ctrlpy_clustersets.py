"""The ClusterSet plugin, with a count of the clusters that it decodes."""

from prometheus_client import Counter

import ctrlpy
from controllers.clusterset import ClusterSetPlugin
from controllers.clusterset.clusters import SveltosCluster

_DECODES = Counter("benchmark_cluster_decodes_total", "Clusters decoded from their JSON.")
_decode = SveltosCluster._from_json


def _counted_decode(raw: bytes) -> SveltosCluster:
    _DECODES.inc()
    return _decode(raw)


if __name__ == "__main__":
    SveltosCluster._from_json = staticmethod(_counted_decode)  # type: ignore[method-assign]
    ctrlpy.main(ClusterSetPlugin())
