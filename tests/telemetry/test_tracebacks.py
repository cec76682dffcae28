import asyncio
import subprocess
import sys

from ctrlpy.api.core_v1 import ConfigMap
from tests.widgets import named

PROGRAM = """
import os, anyio, ctrlpy, pydantic
from ctrlpy.api.core_v1 import ConfigMap, Secret

class Login(pydantic.BaseModel):
    port: int

failed = set()

def parse(where):
    failed.add(where)
    Login(port=os.environ["PASSWORD"])

class Parser(ctrlpy.Reconciler[Secret]):
    def setup(self, builder):
        builder.source(self.source)
        builder.watches(ConfigMap, lambda config: parse("map"))

    async def source(self, enqueue):
        parse("source")

    async def reconcile(self, secret): ...

class Parsing(ctrlpy.Plugin):
    name = "parsing"

    def setup(self, manager):
        manager.add(Parser())
        manager.add_runnable(self.last)

    async def last(self):
        while len(failed) < 2:
            await anyio.sleep(0.01)
        parse("runnable")

ctrlpy.main(Parsing())
"""


async def test_a_validation_error_loses_its_input_in_sources_map_functions_and_runnables(
    sandbox, client, namespace, monkeypatch
):
    await client.create(named(ConfigMap, "c", namespace))
    monkeypatch.setenv("PASSWORD", "hunter2")
    flags = [f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={namespace}"]
    command = [sys.executable, "-c", PROGRAM, *flags]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=120)
    output = result.stderr.decode()
    for line in ("event source failed", "map function failed", "the operator failed"):
        assert line in output
    assert output.splitlines()[-1].startswith("Error: ValidationError for Login: port: ")
    assert "hunter2" not in output
