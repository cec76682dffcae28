"""A program that owns a sandbox's folder and servers, and removes both when its parent is gone.

It runs in a session of its own, so a Ctrl-C in the terminal reaches neither it nor the servers.
It announces the folder on stdout, then answers each JSON line on stdin with one on stdout.
It imports only the standard library.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from typing import Any

Servers = dict[str, subprocess.Popen[bytes]]

# Nothing is inherited: ETCD_* variables would reconfigure etcd, and proxy variables would lead
# off loopback. Collecting garbage less often trades some memory for a quicker start.
ENVIRONMENT = {"GOGC": "300"}


def execute(servers: Servers, directory: str, action: str, name: str, argument: Any) -> int | None:
    """Carry out one command, and return the server's exit status if it has ended."""
    if action == "start":
        with open(os.path.join(directory, f"{name}.log"), "ab") as log:
            servers[name] = subprocess.Popen(
                argument,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=ENVIRONMENT,
            )
    server = servers[name]
    if action == "signal":
        server.send_signal(argument)
        if argument == signal.SIGSTOP and server.returncode is None:
            _, status = os.waitpid(server.pid, os.WUNTRACED)
            if not os.WIFSTOPPED(status):
                server.returncode = os.waitstatus_to_exitcode(status)
    return server.poll()


def serve(servers: Servers, directory: str, parent: int) -> None:
    print(json.dumps({"result": directory}), flush=True)
    # A fork of the parent may keep the pipe open, so the pipe's end is not the only sign.
    while os.getppid() == parent:
        if not select.select([sys.stdin], [], [], 1)[0]:
            continue
        if not (line := sys.stdin.readline()):
            return
        try:
            answer: dict[str, object] = {"result": execute(servers, directory, *json.loads(line))}
        except OSError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


def main() -> None:
    endings = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def leave(*_: object) -> None:
        sys.exit()

    for ending in endings:
        signal.signal(ending, leave)
    servers: Servers = {}
    directory = tempfile.mkdtemp(prefix="ctrlpy-sandbox-", dir=sys.argv[1])
    try:
        with contextlib.suppress(BrokenPipeError):
            serve(servers, directory, parent=int(sys.argv[2]))
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)
        for server in servers.values():
            server.kill()
        for server in servers.values():
            server.wait()
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
