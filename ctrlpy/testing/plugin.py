"""The pytest fixtures. pytest loads this module in every run, so it imports only what it must."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

try:
    from pytest_asyncio import fixture as async_fixture
except ImportError:  # Without the `test` extra, this module must still load.
    from pytest import fixture as async_fixture  # type: ignore[no-redef]

if TYPE_CHECKING:
    from ctrlpy.client import Client
    from ctrlpy.sandbox import Sandbox
    from ctrlpy.testing.operator import Operator
    from ctrlpy.testing.proxy import FaultProxy


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """A control plane shared by all tests: requests are recorded, no controller manager runs."""
    from ctrlpy.sandbox import Sandbox

    with Sandbox(audit=True) as running:
        yield running


@pytest.fixture
def namespace(sandbox: Sandbox) -> str:
    """The name of a new, empty namespace in the sandbox."""
    return sandbox.create_namespace()


@pytest.fixture
def proxy(sandbox: Sandbox) -> Iterator[FaultProxy]:
    """A fault proxy of this test's own, in front of the sandbox."""
    from ctrlpy.testing.proxy import FaultProxy

    with FaultProxy(sandbox) as running:
        yield running


@async_fixture
async def client(sandbox: Sandbox) -> AsyncIterator[Client]:
    """A client of the sandbox's admin. It has no cache, so it shows what the server holds."""
    from ctrlpy.client import Client
    from ctrlpy.rest import Config

    config = Config.load(kubeconfig=sandbox.kubeconfig)
    async with Client.connect(config, field_manager="test") as connected:
        yield connected


@async_fixture
async def operate(
    sandbox: Sandbox, namespace: str
) -> AsyncIterator[Callable[..., Awaitable[Operator]]]:
    """`await operate(part, ...)` starts an `Operator` that runs until the test ends.

    It watches the test's namespace, unless `namespaces=` says otherwise.
    """
    from ctrlpy.testing.operator import Operator

    async with contextlib.AsyncExitStack() as stack:

        async def start(*parts: Any, **options: Any) -> Operator:
            options.setdefault("namespaces", [namespace])
            return await stack.enter_async_context(Operator(sandbox, *parts, **options))

        yield start
