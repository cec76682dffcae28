"""Tools for testing operators against a real API server."""

from ctrlpy.testing.faults import Fault, ProxiedRequest
from ctrlpy.testing.operator import Operator
from ctrlpy.testing.proxy import FaultProxy
from ctrlpy.testing.waiting import eventually

__all__ = ["Fault", "FaultProxy", "Operator", "ProxiedRequest", "eventually"]
