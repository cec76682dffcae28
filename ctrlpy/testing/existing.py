"""A pytest plugin, loaded by `--ctrlpy-kubeconfig`, that points the fixtures at that cluster."""

import asyncio
import contextlib
import tempfile
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import pytest

from ctrlpy import finalizers
from ctrlpy.client import Client
from ctrlpy.manager.manager import describe
from ctrlpy.model import GroupVersionKind, Unstructured
from ctrlpy.rest import Config, ConfigError, Conflict, KindNotServed, NotFound
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing.operator import Operator, revoke_rights
from ctrlpy.testing.waiting import eventually

T = TypeVar("T")

_KUBECONFIG = pytest.StashKey[Path]()
_NAMESPACE = Unstructured.of("v1", "Namespace")
_NOT_HERE = "needs the sandbox, and --ctrlpy-kubeconfig chose an existing cluster"


class ExistingCluster:
    """One test's use of the cluster. It has those members of `Sandbox` that the fixtures need."""

    def __init__(self, kubeconfig: Path, directory: Path) -> None:
        self.kubeconfig = kubeconfig
        self.directory = directory
        self.namespaces: list[Unstructured] = []

    def create_namespace(self) -> str:
        wanted = _NAMESPACE.from_dict({"metadata": {"generateName": "test-"}})
        self.namespaces.append(_as_admin(self.kubeconfig, lambda admin: admin.create(wanted)))
        return self.namespaces[-1].name

    @contextlib.asynccontextmanager
    async def operate(self, *parts: Any, **options: Any) -> AsyncIterator[Operator]:
        """Run an `Operator`, and afterwards remove its rights and its finalizers."""
        if options.get("stand_ins"):
            pytest.skip(f"stand_ins=True {_NOT_HERE}")
        # The cluster has a controller manager of its own.
        options = {"in_sandbox": False, **options, "controller_manager": False}
        operator = Operator(cast(Sandbox, self), *parts, **options)
        try:
            async with operator:
                yield operator
        finally:
            async with Client.connect(Config.load(kubeconfig=self.kubeconfig)) as admin:
                await revoke_rights(operator, admin)
                # Nobody is left to remove these, and they would keep the namespace from going.
                for kind, finalizer in _finalizers(operator):
                    for namespace in self.namespaces:
                        await _drop_finalizer(admin, kind, finalizer, namespace.name)


def pytest_configure(config: pytest.Config) -> None:
    given = config.getoption("ctrlpy_kubeconfig")
    # As a path, an empty value cannot make `Config.load` look for the user's own kubeconfig.
    path = config.stash[_KUBECONFIG] = Path(given).expanduser().absolute()
    if not path.is_file():
        raise pytest.UsageError(f"--ctrlpy-kubeconfig must name a file, not {given!r}")
    try:
        Config.load(kubeconfig=path)
    except ConfigError as error:
        raise pytest.UsageError(f"--ctrlpy-kubeconfig: {error}") from None


def pytest_report_header(config: pytest.Config) -> str:
    return f"ctrlpy: testing against {Config.load(kubeconfig=config.stash[_KUBECONFIG]).server}"


def pytest_itemcollected(item: pytest.Item) -> None:
    # A project may override the fixture `sandbox`, and a test must not mix two clusters.
    if "sandbox" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.skip(reason=f"the test {_NOT_HERE}"))


@pytest.fixture(scope="session")
def sandbox() -> None:
    """Skips the test, because no sandbox runs."""
    pytest.skip(f"the test {_NOT_HERE}")


@pytest.fixture(scope="session")
def _ctrlpy_deleted(pytestconfig: pytest.Config) -> Iterator[list[str]]:
    """The names of the deleted namespaces. Only the end of the run waits for them to go."""
    names: list[str] = []
    yield names

    async def all_gone(admin: Client) -> bool:
        names[:] = [name for name in names if await admin.find(_NAMESPACE, name)]
        return not names

    async def wait(admin: Client) -> None:
        await eventually(lambda: all_gone(admin), timeout=120, interval=0.5)

    try:
        _as_admin(pytestconfig.stash[_KUBECONFIG], wait)
    except AssertionError:
        advice = "`kubectl describe namespace` says what holds them"
        warnings.warn(f"namespaces are left: {', '.join(names)}; {advice}", stacklevel=1)


@pytest.fixture
def _ctrlpy_cluster(
    pytestconfig: pytest.Config, _ctrlpy_deleted: list[str]
) -> Iterator[ExistingCluster]:
    async def delete_namespaces(admin: Client) -> None:
        for namespace in cluster.namespaces:
            await admin.delete(namespace)
            _ctrlpy_deleted.append(namespace.name)

    with tempfile.TemporaryDirectory() as directory:
        cluster = ExistingCluster(pytestconfig.stash[_KUBECONFIG], Path(directory))
        yield cluster
    _as_admin(cluster.kubeconfig, delete_namespaces)


def _as_admin(kubeconfig: Path, action: Callable[[Client], Awaitable[T]]) -> T:
    """Run `action` on a thread of its own, since this one may have the test's event loop."""

    async def connected() -> T:
        async with Client.connect(Config.load(kubeconfig=kubeconfig)) as admin:
            return await action(admin)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, connected()).result()


async def _drop_finalizer(
    admin: Client, gvk: GroupVersionKind, finalizer: str, namespace: str
) -> None:
    kind = Unstructured.of(gvk.api_version, gvk.kind)
    # An object that changes or goes between the list and the update calls for another list.
    with contextlib.suppress(KindNotServed):
        while held := [
            obj
            for obj in await admin.list(kind, namespace=namespace)
            if obj.namespace == namespace and finalizers.remove(obj, finalizer)
        ]:
            for obj in held:
                with contextlib.suppress(Conflict, NotFound):
                    await admin.update(obj)


def _finalizers(operator: Operator) -> Iterator[tuple[GroupVersionKind, str]]:
    """The finalizers that its reconcilers add, each with the kind that gets it."""
    for declaration in describe(operator.manager).declarations:
        if finalizer := declaration.reconciler.finalizer:
            yield from ((kind, finalizer) for kind in declaration.reconciled.kinds)
