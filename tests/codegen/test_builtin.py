import json

import pytest

from ctrlpy.codegen import builtin

GENERATED_FROM_MINOR = "34"


def test_the_committed_modules_are_what_the_generator_writes(sandbox):
    minor = json.loads(sandbox.kubectl("get", "--raw", "/version"))["minor"]
    if minor != GENERATED_FROM_MINOR:
        pytest.skip(f"ctrlpy.api comes from Kubernetes 1.{GENERATED_FROM_MINOR}, not 1.{minor}")
    assert builtin.generate(builtin.documents_of(sandbox)) == builtin.committed()
