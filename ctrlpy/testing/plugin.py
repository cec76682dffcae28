"""The pytest fixtures. pytest loads this module in every run, so it imports only what it must."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ctrlpy.sandbox import Sandbox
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
