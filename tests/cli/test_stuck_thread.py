import subprocess
import sys

PROGRAM = """
import asyncio, os, signal, threading
import ctrlpy
from ctrlpy.cli import signals

signals._LAST_RESORT_SECONDS = 2.0


def stuck():
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()


class Stuck(ctrlpy.Plugin):
    name = "stuck"

    def setup(self, manager):
        manager.add_runnable(lambda: asyncio.to_thread(stuck))


ctrlpy.main(Stuck())
"""


def test_a_stuck_thread_does_not_outlive_a_signal(tmp_path):
    kubeconfig = tmp_path / "config"
    # With no controller, no request is ever sent to this server.
    kubeconfig.write_text(
        "{current-context: c, contexts: [{name: c, context: {cluster: c}}],"
        " clusters: [{name: c, cluster: {server: 'https://unused.invalid'}}]}"
    )
    args = [sys.executable, "-c", PROGRAM, f"--kubeconfig={kubeconfig}"]
    result = subprocess.run(args, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "Exiting now: a task would not stop" in result.stderr
