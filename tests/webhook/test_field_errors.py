import asyncio

import pytest

from ctrlpy import Forbidden, Invalid
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.sandbox import SandboxError
from ctrlpy.webhook import Denied, ValidatingWebhook
from tests.widgets import named

MANIFEST = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"


class OwnDenial(Denied):
    def __init__(self):
        super().__init__("no")
        self.fields = ["mine"]


class Picky(ValidatingWebhook[ConfigMap | Secret]):
    async def validate(self, obj, request):
        if isinstance(obj, Secret):
            raise Denied("weak", fields={"data.key": f"{obj.data['key'].decode()} is too short"})
        if obj.name == "own":
            raise OwnDenial
        raise Denied("bad size", fields={"data.size": "must be even", "data.unit": "is required"})


async def test_field_errors_reach_kubectl_and_other_clients(operate, client, sandbox, namespace):
    await operate(Picky())
    with pytest.raises(SandboxError) as shown:
        await asyncio.to_thread(sandbox.kubectl, "apply", "-n", namespace, "-f-", input=MANIFEST)
    assert [line.strip() for line in str(shown.value).partition("failed: ")[2].splitlines()] == [
        'The ConfigMap "a" is invalid:',
        "* data.size: must be even",
        "* data.unit: is required",
    ]
    with pytest.raises(Invalid, match=r"bad size: data\.size: must be even; data\.unit"):
        await client.create(named(ConfigMap, "a", namespace))
    with pytest.raises(Forbidden, match=r"no$"):
        await client.create(named(ConfigMap, "own", namespace))
    create = ("create", "secret", "generic", "a", "-n", namespace, "--from-file=key=/dev/stdin")
    with pytest.raises(SandboxError, match=r"data\.key: .* is too short") as shown:
        await asyncio.to_thread(sandbox.kubectl, *create, input="hunter2-hunter2")
    assert "hunter2" not in str(shown.value)


def test_fields_must_be_a_mapping():
    with pytest.raises(TypeError, match="maps paths to messages"):
        Denied("no", fields=["spec.size"])
