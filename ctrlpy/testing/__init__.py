"""Tools for testing operators against a real API server.

pytest imports this package in every run, for the plugin, so each name loads on first use.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlpy.check.outside import OutsideState
    from ctrlpy.testing.checking import check_operator
    from ctrlpy.testing.conversion import check_conversion
    from ctrlpy.testing.faults import Fault, ProxiedRequest
    from ctrlpy.testing.members import SandboxMember, SandboxMembers
    from ctrlpy.testing.operator import Operator
    from ctrlpy.testing.proxy import FaultProxy
    from ctrlpy.testing.recorder import Recorder
    from ctrlpy.testing.waiting import eventually, eventually_gone

__all__ = [
    "Fault",
    "FaultProxy",
    "Operator",
    "OutsideState",
    "ProxiedRequest",
    "Recorder",
    "SandboxMember",
    "SandboxMembers",
    "check_conversion",
    "check_operator",
    "eventually",
    "eventually_gone",
]

_HOMES = {
    "Fault": "faults",
    "FaultProxy": "proxy",
    "Operator": "operator",
    "OutsideState": "checking",
    "ProxiedRequest": "faults",
    "Recorder": "recorder",
    "SandboxMember": "members",
    "SandboxMembers": "members",
    "check_conversion": "conversion",
    "check_operator": "checking",
    "eventually": "waiting",
    "eventually_gone": "waiting",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
