"""Process 1 of a rig. When it ends, the kernel ends everything else in the rig.

It prints "ready" once the cluster works. It ends when its input closes, so that a rig never
outlives whoever started it, unless it has read the line "keep".
"""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path

from checks.node import isolation
from checks.node.cluster import Cluster
from checks.node.commands import RigError
from checks.node.rig import Rig


def main(rig: Rig) -> None:
    if os.getpid() != 1:
        raise RigError("this would change the host's mounts; run `python -m checks.node up`")
    threading.Thread(target=_end_with_starter, daemon=True).start()
    # /proc is still the host's, so it knows this process by the host's number.
    rig.record_first_process(int(os.readlink("/proc/self")))
    isolation.isolate_files(rig)
    # The working folder was opened before the mounts changed.
    os.chdir(rig.state)
    isolation.isolate_network()
    cluster = Cluster(rig)
    cluster.start()
    print("ready", flush=True)
    while True:
        # Orphans, such as the shims of containers, become children of process 1.
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        time.sleep(1)


def _end_with_starter() -> None:
    if os.read(sys.stdin.fileno(), 16) != b"keep\n":
        os._exit(0)


if __name__ == "__main__":
    try:
        main(Rig(Path(sys.argv[1])))
    except RigError as error:
        sys.exit(str(error))
