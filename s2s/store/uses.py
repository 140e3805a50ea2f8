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
    for work in {path.parent for path in inputs if DEFAULT_NAME.fullmatch(path.name)} - {place}:
        relative = os.path.relpath(place, work)  # So that the two can move together.
        name = hashlib.sha256(os.fsencode(relative)).hexdigest()[:16]
        with suppress(OSError):
            (work / PLACES).mkdir(exist_ok=True)
            (work / PLACES / name).write_bytes(os.fsencode(relative))


def noted_places(work: Path) -> list[Path]:
    """For a place that is gone, those that it would be if one folder had only been renamed."""
    places = []
    for note in sorted((work / PLACES).glob("*")):
        place = Path(os.path.normpath(work.resolve() / os.fsdecode(note.read_bytes())))
        if os.path.isdir(place):  # noqa: PTH112 (never raises)
            places.append(place)
            continue
        home = next(filter(os.path.isdir, place.parents))
        rest = place.relative_to(home).parts[1:]
        places += filter(os.path.isdir, (path.joinpath(*rest) for path in home.glob("*")))
    return places
