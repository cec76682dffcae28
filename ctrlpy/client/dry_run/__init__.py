"""Dry runs, in which every write is tried on the server, stored nowhere and added to a plan."""
