"""Backup buckets and entries, as folders on the machine that runs the operator."""
