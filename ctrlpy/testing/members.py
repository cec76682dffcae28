"""Further sandboxes as the members of a fleet."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ctrlpy.api.core_v1 import Namespace, Secret
from ctrlpy.client import Client
from ctrlpy.codegen.install import install_crds
from ctrlpy.controller.permissions import Permission
from ctrlpy.fleet import MemberSecrets
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import ObjectMeta
from ctrlpy.rest import Config
from ctrlpy.sandbox import Sandbox
from ctrlpy.sandbox.control_plane import api_server_runs
from ctrlpy.testing.identity import ServiceAccountIdentity

_LABEL = "testing.ctrlpy/member"
_EVERYTHING = Permission(group="*", resource="*", verbs=("*",), cluster_scoped=True)


@dataclass(frozen=True)
class SandboxMember:
    """A member that `SandboxMembers.add` has made."""

    name: str
    """What the operator calls it. Its Secret has this name too."""
    sandbox: Sandbox
    """Its control plane."""
    client: Client
    """A client of its admin, without a cache."""


@dataclass
class _Seat:
    """What is needed to write a member's Secret."""

    member: SandboxMember
    kubeconfig: Path
    labels: Mapping[str, str]
    identity: ServiceAccountIdentity | None = None


class SandboxMembers(MemberSecrets):
    """The value of the `members` fixture: a provider whose Secrets are in the test's namespace.

    Each member has a namespace of that name too. `operate` installs its CRDs in the members, and
    with `least_privilege` it has only the generated rights there.
    """

    def __init__(
        self, home: Client, namespace: str, sandboxes: list[Sandbox], stack: AsyncExitStack
    ) -> None:
        super().__init__(_LABEL, namespace=namespace)
        self._home, self._namespace = home, namespace
        self._sandboxes, self._stack = sandboxes, stack
        self._seats: dict[str, _Seat] = {}
        self._used: list[Sandbox] = []
        self._spec: OperatorSpec | None = None
        self._install_crds = self._least_privilege = False

    async def add(
        self,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        sandbox: Sandbox | None = None,
        kubeconfig: Path | None = None,
    ) -> SandboxMember:
        """Make a sandbox a member, before or while the operator runs.

        Args:
            sandbox: Default: one of its own. That takes seconds to start, so later tests reuse it.
            kubeconfig: What the operator connects with, such as a fault proxy's.
        """
        if name in self._seats:
            raise ValueError(f"there is a member {name} already")
        sandbox = sandbox or await self._spare_sandbox()
        config = Config.load(kubeconfig=sandbox.kubeconfig)
        client = await self._stack.enter_async_context(Client.connect(config, field_manager="test"))
        await client.apply(Namespace(metadata=ObjectMeta(name=self._namespace)))
        member = SandboxMember(name, sandbox, client)
        seat = self._seats[name] = _Seat(member, kubeconfig or sandbox.kubeconfig, labels or {})
        await self._furnish(seat)
        return member

    async def renew(self, name: str) -> None:
        """Put new credentials into the member's Secret, and revoke those that `renew` or
        `least_privilege` made before.
        """
        seat = self._seat(name)
        if self._spec is None:
            raise RuntimeError("start the operator before renewing its credentials")
        spec = self._spec if self._least_privilege else replace(self._spec, needs=[_EVERYTHING])
        old = seat.identity
        seat.identity = ServiceAccountIdentity(seat.kubeconfig, seat.member.sandbox.directory)
        await seat.identity.grant(seat.member.client, spec, in_sandbox=True)
        await self._write_secret(seat, seat.identity.self_contained())
        if old:
            await old.revoke(seat.member.client)

    async def remove(self, name: str) -> None:
        """Delete the member's Secret. Its sandbox runs on, with all its objects."""
        self._seat(name)
        del self._seats[name]
        await self._home.delete(Secret(metadata=ObjectMeta(name=name, namespace=self._namespace)))

    def _seat(self, name: str) -> _Seat:
        if name not in self._seats:
            raise ValueError(f"there is no member {name}; there are {sorted(self._seats)}")
        return self._seats[name]

    async def _spare_sandbox(self) -> Sandbox:
        spare = next((each for each in self._sandboxes if each not in self._used), None)
        self._used.append(sandbox := spare or Sandbox())
        if spare is None:
            await asyncio.to_thread(sandbox.start)
            self._sandboxes.append(sandbox)
        elif not api_server_runs(sandbox):
            await asyncio.to_thread(sandbox.start_api_server)
        return sandbox

    async def _furnish(self, seat: _Seat) -> None:
        if self._spec and self._install_crds:
            await install_crds(seat.member.client, self._spec, stand_ins=True)
        if self._least_privilege:
            await self.renew(seat.member.name)
        else:
            await self._write_secret(seat, seat.kubeconfig.read_bytes())

    async def _write_secret(self, seat: _Seat, kubeconfig: bytes) -> None:
        labels = {**seat.labels, _LABEL: "true"}
        metadata = ObjectMeta(name=seat.member.name, namespace=self._namespace, labels=labels)
        await self._home.apply(Secret(metadata=metadata, data={"kubeconfig": kubeconfig}))


async def prepare(spec: OperatorSpec, install_crds: bool, *, least_privilege: bool) -> None:
    """Get the test's members ready for this operator. A further replica finds them ready."""
    members = spec.fleet and spec.fleet.provider
    if not isinstance(members, SandboxMembers):
        return
    earlier, members._spec = members._spec, spec.in_members()
    names = [[each.reconciler.name for each in s.declarations] for s in (earlier or spec, spec)]
    if earlier and names[0] == names[1] and members._least_privilege == least_privilege:
        return
    members._install_crds, members._least_privilege = install_crds, least_privilege
    for seat in members._seats.values():
        if api_server_runs(seat.member.sandbox):
            await members._furnish(seat)
