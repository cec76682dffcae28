"""Replicas that share keys, with Leases as the only coordinator.

With `<id>` the leader's Lease and N the number of shards:

- `<id>-shard-<N>-<i>` is held by the replica that works on shard i.
- `<id>-member-<layout>-<random>` is held by each live replica, so that all can work out shares.
- An annotation on `<id>` says which layout is in force. Only the leader changes it.
"""
