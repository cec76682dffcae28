"""What a replica needs of the things that it runs: a `Controller`, or a fleet's many."""

from collections.abc import Collection
from typing import Protocol

from ctrlpy.controller.reconciler import AnyReconciler
from ctrlpy.controller.shards import HeldShards


class Sharer(Protocol):
    """Keeps to the keys of the shards that this replica holds."""

    shards: HeldShards | None

    async def take_over(self, shards: Collection[int]) -> None: ...


class Work(Protocol):
    """All passes of one reconciler."""

    name: str
    reconciler: AnyReconciler

    @property
    def intake(self) -> Sharer: ...
    @property
    def started(self) -> bool: ...
    @property
    def idle(self) -> bool: ...
    @property
    def absent_kinds(self) -> list[str]: ...
    async def run(self) -> None: ...
    def stop(self) -> None: ...
    def forget_foreign(self) -> None: ...
