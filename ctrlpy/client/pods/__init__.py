"""Logs, exec and port-forwarding."""
