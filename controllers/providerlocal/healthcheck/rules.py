"""How healthy a Worker's machines are, judged from objects already read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from controllers.providerlocal.worker.machines import Machine, MachineDeployment
from ctrlpy import workloads
from ctrlpy.api.core_v1 import Node

_UNMANAGED = "node.machine.sapcloud.io/not-managed-by-mcm"
_SCALE_UP = timedelta(minutes=5)
_SCALE_DOWN = timedelta(minutes=15)
_REASONS = {
    "True": "HealthCheckSuccessful",
    "Progressing": "HealthCheckProgressing",
    "False": "HealthCheckUnsuccessful",
    "Unknown": "ConditionCheckError",
}


@dataclass(frozen=True)
class Verdict:
    status: Literal["True", "Progressing", "False", "Unknown"]
    message: str
    patience: timedelta = timedelta(0)
    """How long it may stay Progressing."""

    @property
    def reason(self) -> str:
        return _REASONS[self.status]

    def after(self, status: str | None, held_for: timedelta) -> "Verdict":
        """What to report, given the status reported so far and for how long it has stood."""
        overdue = status == "False" or (status == "Progressing" and held_for > self.patience)
        return Verdict("False", self.message) if self.status == "Progressing" and overdue else self


def judge_nodes(
    deployments: Sequence[MachineDeployment], machines: Sequence[Machine], nodes: Sequence[Node]
) -> Verdict:
    if failures := [failure for each in deployments for failure in each.failures]:
        return Verdict("False", "; ".join(failures))
    nodes = [node for node in nodes if node.metadata.annotations.get(_UNMANAGED) != "1"]
    desired = sum(each.spec.replicas or 0 for each in deployments if not each.deleting)
    count = f"{len(nodes)} nodes are registered and {desired} are wanted"
    # A deployment that is scaling up is not available yet, so this comes before its health.
    if len(nodes) < desired:
        return _scaling_up(machines, desired, count)
    for deployment in deployments:
        if not (health := workloads.health(deployment)):
            return Verdict("False", health.message)
    if len(nodes) > desired:
        leaving = {machine.metadata.labels.get("node") for machine in machines if machine.deleting}
        draining = sum(bool(node.spec.unschedulable) and node.name in leaving for node in nodes)
        if len(nodes) - draining > desired:
            return Verdict("False", count)
        return Verdict("Progressing", f"{count}; {draining} are being drained", _SCALE_DOWN)
    return Verdict("True", count)


def _scaling_up(machines: Sequence[Machine], desired: int, count: str) -> Verdict:
    phases = [machine.status.current_status.phase or "Pending" for machine in machines]
    if len(phases) < desired:
        return Verdict("False", f"{count}; only {len(phases)} machines exist")
    if troubled := sorted(set(phases) - {"Pending", "Running", "Available"}):
        return Verdict("False", f"{count}; some machines are {', '.join(troubled)}")
    if "Pending" not in phases:
        return Verdict("False", f"{count}; no machine is still to join")
    return Verdict("Progressing", f"{count}; {phases.count('Pending')} are pending", _SCALE_UP)
