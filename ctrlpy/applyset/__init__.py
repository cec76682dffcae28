"""Applying a set of objects in an order that works, and pruning what has left the set."""

from ctrlpy.applyset.inventory import Member
from ctrlpy.applyset.ordering import apply_all, wait_until_served
from ctrlpy.applyset.pruning import PruneError
from ctrlpy.applyset.sets import ApplySet

__all__ = ["ApplySet", "Member", "PruneError", "apply_all", "wait_until_served"]
