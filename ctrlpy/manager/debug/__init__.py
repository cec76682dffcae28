"""The read-only debug endpoint: a running operator's state as JSON, and as one page."""

DEFAULT_ADDRESS = "127.0.0.1:8082"
"""Where a sandbox serves it, and where the commands look."""
