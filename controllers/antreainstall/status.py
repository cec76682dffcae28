"""The conditions that the AntreaInstall and the ClusterOperator share."""

from controllers.antreainstall.failures import Failure
from controllers.antreainstall.rollout import Rollout
from ctrlpy import Resource, conditions

CONDITIONS = ("Available", "Degraded", "Progressing", "Upgradeable")


def mark(obj: Resource, failure: Failure | None, rollout: Rollout) -> None:
    if failure:
        conditions.mark_true(obj, "Degraded", reason=failure.reason, message=str(failure))
    elif rollout.hung:
        conditions.mark_true(obj, "Degraded", reason="RolloutHung", message="\n".join(rollout.hung))
    else:
        conditions.mark_false(obj, "Degraded")

    if rollout.waiting:
        message = "\n".join(rollout.waiting)
        conditions.mark_true(obj, "Progressing", reason="Deploying", message=message)
        if not conditions.is_true(obj, "Available"):
            conditions.mark_false(obj, "Available", reason="Startup", message="Antrea is starting")
    else:
        conditions.mark_false(obj, "Progressing")
        conditions.mark_true(obj, "Available")
    conditions.mark_true(obj, "Upgradeable")
