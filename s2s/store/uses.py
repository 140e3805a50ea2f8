"""The traces that use leaves in a work folder, so that `clean` can tell what is still needed.

Only artifacts that s2s named itself get any. Leaving a trace may fail, as on a read-only disk,
and that never stops the work.
"""

import fcntl
import hashlib
import os
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

DEFAULT_NAME = re.compile(r"[a-z]+-[0-9a-f]{12}")
"""Of an artifact that was written without `-o`."""
PLACES = ".used-from"
"""In a work folder: the paths of other folders that hold artifacts made from its own."""
TEMPORARY = ".s2s-temporary-"
"""How the name begins of a folder whose artifacts end with the command, and so need no note."""


def hold(folder: Path, reader: object) -> None:
    """Date `folder` as used now, and keep a shared lock on it for as long as `reader` lives."""
    if DEFAULT_NAME.fullmatch(folder.resolve().name):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            weakref.finalize(reader, os.close, descriptor)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(folder)


@contextmanager
def without_readers(path: Path) -> Iterator[bool]:
    """Whether no one holds a lock on `path`. If so, any who come wait until the context ends."""
    with ExitStack() as stack:
        alone = True
        try:
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # A lock that cannot be tried counts as held.
            alone = isinstance(error, FileNotFoundError)
        yield alone


def is_read(path: Path) -> bool:
    with without_readers(path) as alone:
        return not alone


def is_written(folder: Path) -> bool:
    """Whether a live process has `writer_lock(folder)`."""
    return is_read(folder.with_name(f".{folder.name}.partial") / "lock")


def note_place(output: Path, inputs: Iterable[Path]) -> None:
    """Tell the work folders of `inputs` where an artifact that needs them lies."""
    place = output.resolve().parent
    if any(part.startswith(TEMPORARY) for part in place.parts):
        return
    for work in {path.parent for path in inputs if DEFAULT_NAME.fullmatch(path.name)} - {place}:
        # One lets the two move together, and the other lets the work folder move alone.
        for note in (os.fsencode(os.path.relpath(place, work)), os.fsencode(place)):
            with suppress(OSError):
                (work / PLACES).mkdir(exist_ok=True)
                (work / PLACES / hashlib.sha256(note).hexdigest()[:16]).write_bytes(note)


def noted_places(work: Path) -> list[Path]:
    """Each is absolute, or relative to where `work` was at the time."""
    notes = sorted((work / PLACES).iterdir()) if (work / PLACES).exists() else []
    return [Path(os.fsdecode(note.read_bytes())) for note in notes if note.name[0] != "."]
