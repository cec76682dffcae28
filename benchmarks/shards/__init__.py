"""The throughput of one sharded replica against two: `python -m benchmarks.shards`."""
