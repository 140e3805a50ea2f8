"""One writer at a time for a folder, and the renames that publish its work."""

import ctypes
import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def writer_lock(target: Path) -> Iterator[Path]:
    """Wait for the sole right to write `target`; yield an empty scratch folder beside it.

    The kernel holds the lock, so it ends with its process. What a dead writer left is cleared.
    """
    target = target.resolve()
    home = target.with_name(f".{target.name}.partial")
    scratch = home / "scratch"
    with _acquire(home / "lock", target):
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):  # The next writer may have moved in already.
                (home / "lock").unlink()
                home.rmdir()


def _acquire(path: Path, target: Path) -> BinaryIO:
    while True:
        with suppress(FileExistsError):  # `exist_ok` raises if the folder vanishes as it looks.
            path.parent.mkdir(parents=True)
        # The holder removes the file as it leaves, so a lock counts only on a file still there.
        with suppress(FileNotFoundError):
            file = path.open("ab")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("waiting for another process that is writing %s", target)
                fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
            file.close()


def move_into_place(folder: Path, target: Path) -> None:
    """Make `folder`, which is in a scratch folder, the new `target`, durably."""
    target = target.resolve()
    for path in [*folder.rglob("*"), folder]:
        _sync(path)
    if not target.exists():
        folder.rename(target)
    elif not _exchange(folder, target):
        target.rename(folder.with_name(f"{folder.name}.replaced"))
        folder.rename(target)
    _sync(target.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can (Linux, on most file systems)."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and (
        rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
    )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
