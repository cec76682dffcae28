"""The pytest fixtures. pytest loads this module in every run, so it imports only what it must."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, Literal, get_args

import pytest

if TYPE_CHECKING:
    from ctrlpy.client import Client
    from ctrlpy.sandbox import Sandbox
    from ctrlpy.testing.existing import ExistingCluster
    from ctrlpy.testing.members import SandboxMembers
    from ctrlpy.testing.operator import Operator
    from ctrlpy.testing.proxy import FaultProxy
    from ctrlpy.testing.recorder import Recorder

_LoopScope = Literal["function", "class", "module", "package", "session"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ctrlpy").addoption(
        "--ctrlpy-kubeconfig",
        metavar="FILE",
        help="Run tests against the cluster of this file's current context, not in a sandbox.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ctrlpy_kubeconfig") is not None:
        from ctrlpy.testing import existing

        config.pluginmanager.register(existing, "ctrlpy-existing-cluster")
    if _has_asyncio(config):
        for scope in get_args(_LoopScope):
            config.pluginmanager.register(_fixtures_on_loop(scope), f"ctrlpy-{scope}-loop")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Capture info lines in tests that use a cluster, unless the project chose a level."""
    root = logging.getLogger()
    chosen = item.config.pluginmanager.has_plugin("logging") and (
        item.config.getoption("log_level") or item.config.getini("log_level")
    )
    if (
        chosen
        or root.level != logging.WARNING
        or {"sandbox", "_ctrlpy_cluster"}.isdisjoint(getattr(item, "fixturenames", ()))
    ):
        return (yield)
    root.setLevel(logging.INFO)
    try:
        return (yield)
    finally:
        root.setLevel(logging.WARNING)


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """A control plane shared by all tests: requests are recorded, no controller manager runs."""
    from ctrlpy.sandbox import Sandbox

    with Sandbox(audit=True) as running:
        yield running


@pytest.fixture
def _ctrlpy_cluster(sandbox: Sandbox) -> Sandbox:
    """Where the test runs. `--ctrlpy-kubeconfig` replaces it with an `ExistingCluster`."""
    return sandbox


@pytest.fixture
def namespace(_ctrlpy_cluster: Sandbox | ExistingCluster) -> str:
    """The name of a new, empty namespace."""
    return _ctrlpy_cluster.create_namespace()


@pytest.fixture
def proxy(sandbox: Sandbox) -> Iterator[FaultProxy]:
    """A fault proxy of this test's own, in front of the sandbox."""
    from ctrlpy.testing.proxy import FaultProxy

    with FaultProxy(sandbox) as running:
        yield running


@pytest.fixture
def recorder(sandbox: Sandbox) -> Recorder:
    """The server's record of the requests made during this test."""
    from ctrlpy.testing.recorder import Recorder

    return Recorder(sandbox)


@pytest.fixture
def client(request: pytest.FixtureRequest, _ctrlpy_cluster: Sandbox | ExistingCluster) -> Client:
    """A client of the cluster's admin. It has no cache, so it shows what the server holds."""
    connected: Client = _on_loop_of_test(request, "client")
    return connected


@pytest.fixture
def operate(
    request: pytest.FixtureRequest, _ctrlpy_cluster: Sandbox | ExistingCluster, namespace: str
) -> Callable[..., Awaitable[Operator]]:
    """`await operate(part, ...)` starts an `Operator` that runs until the test ends.

    It watches the test's namespace, unless `namespaces=` says otherwise.
    """
    from ctrlpy.testing.existing import ExistingCluster
    from ctrlpy.testing.operator import Operator

    stack: contextlib.AsyncExitStack = _on_loop_of_test(request, "stack")

    async def start(*parts: Any, **options: Any) -> Operator:
        if "namespace_selector" not in options:
            options.setdefault("namespaces", [namespace])
        if isinstance(_ctrlpy_cluster, ExistingCluster):
            return await stack.enter_async_context(_ctrlpy_cluster.operate(*parts, **options))
        return await stack.enter_async_context(Operator(_ctrlpy_cluster, *parts, **options))

    return start


@pytest.fixture(scope="session")
def _ctrlpy_member_sandboxes() -> Iterator[list[Sandbox]]:
    """Those that tests have started as members. Later tests use them again."""
    started: list[Sandbox] = []
    yield started
    for each in started:
        each.stop()


@pytest.fixture
def members(
    request: pytest.FixtureRequest,
    _ctrlpy_member_sandboxes: list[Sandbox],
    client: Client,
    namespace: str,
) -> SandboxMembers:
    """A fleet without members. `add` some, and pass it to `operate` as `members=`."""
    from ctrlpy.testing.members import SandboxMembers

    stack: contextlib.AsyncExitStack = _on_loop_of_test(request, "stack")
    return SandboxMembers(client, namespace, _ctrlpy_member_sandboxes, stack)


def _has_asyncio(config: pytest.Config) -> bool:
    return hasattr(config.option, "asyncio_mode")


def _on_loop_of_test(request: pytest.FixtureRequest, name: str) -> Any:
    """A connection works only on its own loop, and a project may give fixtures another one."""
    if not _has_asyncio(request.config):
        pytest.fail(f"{request.fixturename} needs pytest-asyncio: install ctrlpy[test]", False)
    marker = request.node.get_closest_marker("asyncio")
    scope = marker and marker.kwargs.get("loop_scope")
    scope = scope or request.config.getini("asyncio_default_test_loop_scope")
    return request.getfixturevalue(f"_ctrlpy_{name}_{scope}")


def _fixtures_on_loop(scope: _LoopScope) -> object:
    from pytest_asyncio import fixture

    class Fixtures:
        @fixture(name=f"_ctrlpy_client_{scope}", loop_scope=scope)
        async def client(self, _ctrlpy_cluster: Sandbox | ExistingCluster) -> AsyncIterator[Client]:
            from ctrlpy.client import Client
            from ctrlpy.rest import Config

            config = Config.load(kubeconfig=_ctrlpy_cluster.kubeconfig)
            async with Client.connect(config, field_manager="test") as connected:
                yield connected

        @fixture(name=f"_ctrlpy_stack_{scope}", loop_scope=scope)
        async def stack(self) -> AsyncIterator[contextlib.AsyncExitStack]:
            async with contextlib.AsyncExitStack() as stack:
                yield stack

    return Fixtures()
