from contextlib import ExitStack

import pytest

from ctrlpy.testing import FaultProxy
from tests.fleet.rig import Site


@pytest.fixture
def site(sandbox):
    with ExitStack() as stack:
        yield lambda name: Site(
            name, sandbox.create_namespace(), stack.enter_context(FaultProxy(sandbox))
        )
