"""Reading and setting `status.conditions`, in whichever dialect the object's model speaks."""

from ctrlpy.conditions.access import get, is_false, is_true, remove
from ctrlpy.conditions.derived import Fallback, mirror, summarize
from ctrlpy.conditions.dialects import SeverityCondition
from ctrlpy.conditions.marking import mark, mark_false, mark_true, mark_unknown

__all__ = [
    "Fallback",
    "SeverityCondition",
    "get",
    "is_false",
    "is_true",
    "mark",
    "mark_false",
    "mark_true",
    "mark_unknown",
    "mirror",
    "remove",
    "summarize",
]
