"""The backup folder. Nothing outside it is ever deleted, whatever names and links say."""

import errno
import functools
import os
import shutil
import stat
import tempfile
from pathlib import Path

import anyio
import anyio.to_thread

from ctrlpy import RetryError, TerminalError

_BUCKET_MODE = 0o775


def is_plain_name(name: str) -> bool:
    """Whether it names one entry of a folder."""
    return name not in ("", ".", "..") and not {"/", "\0"} & set(name)


class BackupFolder:
    """Without a path it is temporary: made on first use, and gone when `keep` ends."""

    def __init__(self, path: Path | None, *, dry_run: bool = False) -> None:
        self._given = path
        self._dry_run = dry_run

    @functools.cached_property
    def path(self) -> Path:
        return self._given or Path(tempfile.mkdtemp(prefix="ctrlpy-backupbuckets-"))

    async def keep(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            if self._given is None and "path" in vars(self):
                shutil.rmtree(self.path, ignore_errors=True)

    async def create_bucket(self, bucket: str) -> None:
        if not is_plain_name(bucket):
            raise TerminalError(f"{bucket!r} cannot be the name of a folder in {self.path}")
        if not self._dry_run:
            await anyio.to_thread.run_sync(_create, self.path / bucket)

    async def remove(self, *names: str) -> None:
        """Remove `<folder>/<name>/…`. A link is never followed, and if it comes last, unlinked."""
        if names and all(map(is_plain_name, names)) and not self._dry_run:
            await anyio.to_thread.run_sync(_remove, self.path, names)


def _create(bucket: Path) -> None:
    bucket.parent.mkdir(parents=True, exist_ok=True)
    try:
        bucket.mkdir()
    except FileExistsError:
        if bucket.is_symlink() or not bucket.is_dir():
            raise RetryError(f"{bucket} is a file or a link: move it away") from None
    else:
        bucket.chmod(_BUCKET_MODE)


def _remove(root: Path, names: tuple[str, ...]) -> None:
    # Descriptors pin each folder, so swapping one for a link meanwhile leads nowhere.
    *parents, last = names
    opened: list[int] = []
    try:
        try:
            opened.append(os.open(root, os.O_DIRECTORY))
            for name in parents:
                opened.append(os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened[-1]))
            mode = os.lstat(last, dir_fd=opened[-1]).st_mode
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                return
            raise
        if stat.S_ISDIR(mode):
            shutil.rmtree(last, dir_fd=opened[-1])
        else:
            os.unlink(last, dir_fd=opened[-1])
    finally:
        for descriptor in opened:
            os.close(descriptor)
