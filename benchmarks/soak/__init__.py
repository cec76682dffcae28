"""Replicas of one operator under random edits and faults: `python -m benchmarks.soak`."""
