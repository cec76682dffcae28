"""Reading and setting `status.conditions`, in whichever dialect the object's model speaks."""

from ctrlpy.conditions.access import get, is_false, is_true, remove
from ctrlpy.conditions.derived import Fallback, mirror, summarize
from ctrlpy.conditions.dialects import Severity, SeverityCondition
from ctrlpy.conditions.marking import mark, mark_false, mark_true, mark_unknown
from ctrlpy.conditions.messages import message_for

__all__ = [
    "Fallback",
    "Severity",
    "SeverityCondition",
    "get",
    "is_false",
    "is_true",
    "mark",
    "mark_false",
    "mark_true",
    "mark_unknown",
    "message_for",
    "mirror",
    "remove",
    "summarize",
]
