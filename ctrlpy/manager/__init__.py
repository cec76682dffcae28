"""The lifecycle of an operator: plugins, leader election, probes and metrics."""

from ctrlpy.context import LeadershipLost
from ctrlpy.manager.health import Health
from ctrlpy.manager.kopf_plugin import Kopf
from ctrlpy.manager.lease import LeaseTimers
from ctrlpy.manager.manager import Manager, Plugin
from ctrlpy.manager.options import Flag, Options
from ctrlpy.manager.report import ObjectState

__all__ = [
    "Flag",
    "Health",
    "Kopf",
    "LeadershipLost",
    "LeaseTimers",
    "Manager",
    "ObjectState",
    "Options",
    "Plugin",
]
