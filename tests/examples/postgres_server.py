"""A real PostgreSQL from conda-forge, on a socket in a temporary folder.

Run as a program, this installs it. That keeps rattler's threads out of the tests' process.
"""

import asyncio
import contextlib
import fcntl
import os
import pwd
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

VERSION = "17"


async def install(cache, prefix):
    """Only the first run needs a network. The programs cannot be moved, so each run links anew."""
    import rattler

    solved = cache / "solved"
    records = [rattler.PrefixRecord.from_path(path) for path in solved.glob("*.json")]
    records = records or await rattler.solve(
        ["conda-forge"],
        [f"postgresql {VERSION}.*"],
        gateway=rattler.Gateway(cache_dir=prefix.with_name("index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    if not solved.exists():
        shutil.copytree(prefix / "conda-meta", cache / "staging", dirs_exist_ok=True).rename(solved)


def install_in(prefix):
    from ctrlpy.sandbox.binaries import _cache_directory

    cache = _cache_directory() / f"postgresql-{VERSION}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([sys.executable, "-P", __file__, cache, prefix], check=True, umask=0o022)


class PostgresServer:
    """The superuser `postgres` needs no password, and every other role does."""

    def __init__(self, folder):
        self.folder, self.data, self.prefix = folder, folder / "data", folder / "prefix"
        install_in(self.prefix)
        self.url = f"postgresql://postgres@/postgres?host={quote(str(folder))}&port=5432"
        self.process, self.account = None, {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        initdb = self._spawn("initdb", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        assert initdb.wait() == 0, self.log()
        rules = "local all postgres trust\nlocal all all scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)

    def start(self):
        self.process = self._spawn("postgres", "-F", "-h", "", "-k", self.folder)

    def ready(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(FileNotFoundError):
            return (self.data / "postmaster.pid").read_text().split()[-1:] == ["ready"]
        return False

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
            self.process = None

    def log(self):
        return (self.folder / "log").read_text()

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [self.prefix / "bin" / program, "-D", self.data, *arguments]
            return subprocess.Popen(
                command, cwd=self.folder, env={}, stdout=log, stderr=log, **self.account
            )


if __name__ == "__main__":
    asyncio.run(install(*map(Path, sys.argv[1:])))
    # A normal exit would finalise the interpreter under rattler's running threads.
    os._exit(0)
