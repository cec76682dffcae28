"""What the checker and an operator's process tell each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Role = Literal["operator", "webhooks", "stand-ins"]
"""The whole operator, a replica that only serves its webhooks, or its plugins' stand-ins."""


class Key(NamedTuple):
    """Names an object, in whichever version."""

    kind: str
    namespace: str = ""
    name: str = ""
    group: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}".rstrip()


class Fault(NamedTuple):
    """What to do at the `nth` write, from 1, that has this label."""

    action: Literal["crash", "crash-before", "lose"]
    label: str
    nth: int


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The first message to a new process."""

    target: str
    flags: Sequence[str]
    kubeconfig: str
    webhook_port: int
    log: str
    role: Role = "operator"
    fault: Fault | None = None


@dataclass(frozen=True)
class Arm:
    """Count writes from zero again, and wait for this fault, if any."""

    fault: Fault | None


@dataclass(frozen=True)
class Ask:
    """Asks for a `Status`. With `hasten`, passes that wait for a timer are started first."""

    hasten: bool = False


@dataclass(frozen=True, kw_only=True)
class Started:
    """The operator runs, and its webhooks are in force."""

    namespaces: Sequence[str]
    reconciled: dict[str, tuple[str, str]]
    """The group and kind of each controller."""
    has_webhooks: bool
    has_fleet: bool


@dataclass(frozen=True)
class Refused:
    """The target or its flags cannot be used."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Write:
    """A write of the operator that the server has carried out, or is about to be sent."""

    label: str
    """Such as "create-secrets". Runs of one scenario have the same labels, whatever the names."""
    action: str
    """Such as "create Secret default/db"."""
    place: str
    """The line of the user's code."""
    controller: str
    struck: bool = False
    """Whether the fault came at this write."""
    created: str = ""
    """The UID of the object, if the write made it."""
    resource: tuple[str, str] = ("", "")
    """The group and the plural."""
    version: int = 0


class Failure(NamedTuple):
    """A key whose last pass failed."""

    controller: str
    key: Key
    message: str
    place: str
    waiting: bool
    """Whether the error is one with which a correct operator waits for a later step."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """The answer to `Ask`."""

    busy: Sequence[str] = ()
    """What is at work. If nothing is, the operator has also seen all earlier writes."""
    timers: bool = False
    """Whether a pass or a periodic function is due later."""
    failures: Sequence[Failure] = ()
    slowed: Sequence[tuple[Key, Sequence[str]]] = ()
    """The object and the fields of each hot loop whose next pass is held back."""
    objects: int = 0
    """How many objects its controllers reconcile."""
    absent_kinds: Sequence[str] = ()
    members: Mapping[str, str] = field(default_factory=dict)
    """Each member of its fleet, and why that cannot be used, if it cannot."""
