"""Tools for testing operators against a real API server."""

from ctrlpy.testing.waiting import eventually

__all__ = ["eventually"]
