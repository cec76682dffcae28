import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ctrlpy.testing import eventually

WIDGET = Path(__file__).parents[2] / "examples/widget.py"
SAMPLE = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, spec: {}}"


@contextlib.contextmanager
def running(folder, *args):
    """Yields the process and its log. Its temporary files go to `folder / "t"`."""
    (folder / "t").mkdir()
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [sys.executable, "-m", "ctrlpy", *args],
            stdout=output,
            stderr=output,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder / "t")},
            process_group=0,
        ) as process,
    ):
        try:
            yield process, log
        finally:
            process.kill()
            print(log.read_text())


def kubectl(sandbox, folder, *args):
    [kubeconfig] = folder.glob("t/*/kubeconfig")
    options = [f"--kubeconfig={kubeconfig}", f"--cache-dir={folder / 'cache'}"]
    command = [sandbox.binaries.kubectl, *options, *args]
    return subprocess.run(command, capture_output=True, text=True).stdout


def ends_cleanly_on_ctrl_c(process, log):
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 0
    assert "Traceback" not in log.read_text()
    assert "second signal" not in log.read_text()
    assert not list(log.with_name("t").iterdir())


@pytest.fixture
def folder(tmp_path_factory):
    """Short, since etcd's socket lies below it."""
    return tmp_path_factory.mktemp("c")


async def test_reload_keeps_the_sandbox_and_outlives_a_broken_edit(sandbox, folder):
    source, text = folder / "widget.py", WIDGET.read_text()
    source.write_text(text)
    (folder / "sample.yaml").write_text(SAMPLE)
    flags = ["--sandbox", "--reload", "--apply=sample.yaml", "--debug-bind-address=0"]
    with running(folder, "run", "widget.py", *flags) as (process, log):

        def uid_once(reason):
            shown = "-o=jsonpath={.status.conditions[0].reason} {.metadata.uid}"
            seen, _, uid = kubectl(sandbox, folder, "get", "widget/a", shown).partition(" ")
            return seen == reason and uid

        await eventually(lambda: "applied the manifests" in log.read_text(), timeout=120)
        uid = await eventually(lambda: uid_once("Synced"))
        source.write_text("def (")
        await eventually(lambda: "Waiting for an edit" in log.read_text(), timeout=60)
        assert "SyntaxError" in log.read_text()
        source.write_text(text.replace("Synced", "Edited"))
        await eventually(lambda: log.read_text().count("applied the manifests") == 2, timeout=60)
        assert await eventually(lambda: uid_once("Edited")) == uid
        ends_cleanly_on_ctrl_c(process, log)


async def test_the_operator_stops_when_the_reloader_is_killed(folder):
    (folder / "waiting.py").write_text(
        "import signal, sys\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit('told to stop'))\n"
        "print('waiting', flush=True)\n"
        "import time; time.sleep(100)\n"
    )
    with running(folder, "run", "--reload", "waiting.py") as (process, log):
        await eventually(lambda: "waiting" in log.read_text(), timeout=60)
        process.kill()
        await eventually(lambda: "told to stop" in log.read_text())


async def test_the_sandbox_command_serves_what_it_was_given_until_ctrl_c(sandbox, folder):
    (folder / "map.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: given}}")
    with running(folder, "sandbox", "--apply=map.yaml") as (process, log):
        await eventually(lambda: "applied the manifests" in log.read_text(), timeout=120)
        assert f"export KUBECONFIG={next(folder.glob('t/*/kubeconfig'))}\n" in log.read_text()
        assert "given" in kubectl(sandbox, folder, "get", "configmaps")
        ends_cleanly_on_ctrl_c(process, log)
