"""The lifecycle of an operator: plugins, leader election, probes and metrics."""

from ctrlpy.manager.health import Health
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.manager import Manager
from ctrlpy.manager.plugin import Flag, Options, Plugin
from ctrlpy.manager.report import ObjectState
from ctrlpy.telemetry.context import LeadershipLost

__all__ = [
    "Flag",
    "Health",
    "LeadershipLost",
    "LeaseTimers",
    "Manager",
    "ObjectState",
    "Options",
    "Plugin",
]
