"""A control plane's status, from what a pass achieved and found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from controllers.nestedcontrolplane.kinds import (
    Component,
    ControlPlaneInitialization,
    NestedAPIServer,
    NestedControlPlane,
)
from ctrlpy import conditions, owners

CONDITIONS = ("Ready", "Available", "CertificatesAvailable")

Step = Literal["certificates", "kubeconfig", "adoption"]
Components = Mapping[type[Component], Component | None]
_Problem = tuple[str, conditions.Severity, str]


@dataclass(frozen=True)
class Failure:
    step: Step
    message: str


def report(
    plane: NestedControlPlane,
    components: Components,
    *,
    has_endpoint: bool,
    failure: Failure | None = None,
) -> None:
    status = plane.status
    serves = not _awaited(plane, NestedAPIServer, components[NestedAPIServer])
    initializes = serves and not status.initialized
    status.initialized |= initializes
    if initializes or status.initialization is not None:
        status.initialization = ControlPlaneInitialization(
            control_plane_initialized=status.initialized
        )
    certificates: _Problem | None = None
    if failure and failure.step == "certificates":
        certificates = "CertificatesGenerationFailed", "Warning", failure.message
    _mark(plane, "CertificatesAvailable", certificates)
    _mark(plane, "Available", _unavailable(plane, components, has_endpoint, failure))
    conditions.summarize(plane, of=["Available", "CertificatesAvailable"])
    plane.status.ready = conditions.is_true(plane, "Ready")


def _mark(plane: NestedControlPlane, condition: str, problem: _Problem | None) -> None:
    if problem is None:
        conditions.mark_true(plane, condition)
    else:
        reason, severity, message = problem
        conditions.mark_false(plane, condition, reason=reason, severity=severity, message=message)


def _unavailable(
    plane: NestedControlPlane, components: Components, has_endpoint: bool, failure: Failure | None
) -> _Problem | None:
    if not has_endpoint:
        message = "the Cluster's spec.controlPlaneEndpoint needs a host and a port"
        return "WaitingForControlPlaneEndpoint", "Info", message
    if failure and failure.step == "kubeconfig":
        return "KubeconfigFailed", "Warning", failure.message
    taken = [
        f"{component.kind} {component.name} is controlled by {other.kind} {other.name}"
        for component in filter(None, components.values())
        if (other := owners.controller_of(component)) and other.uid != plane.metadata.uid
    ]
    if taken:
        return "ComponentOwnedElsewhere", "Error", "; ".join(taken)
    awaited = [failure.message] if failure else []
    awaited += filter(None, (_awaited(plane, *each) for each in components.items()))
    if awaited:
        initialized = plane.status.initialized
        return "WaitingForComponents", "Warning" if initialized else "Info", "; ".join(awaited)
    return None


def _awaited(
    plane: NestedControlPlane, kind: type[Component], component: Component | None
) -> str | None:
    """What keeps the component from counting as ready, if anything."""
    name = plane.component_name(kind)
    if name is None:
        return f"the spec names no {kind.definition.gvk.kind}"
    subject = f"{kind.definition.gvk.kind} {name}"
    if component is None:
        return f"{subject} does not exist"
    if component.deleting:
        return f"{subject} is being deleted"
    if not owners.is_controlled_by(component, plane):
        return f"{subject} is not adopted yet"
    if component.status.phase != "Ready":
        return ": ".join([f"{subject} is not ready", *(component.status.errors or ())])
    return None
