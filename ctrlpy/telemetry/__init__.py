"""Logs, metrics and the context of the running pass."""
