"""clean: find the artifacts in a work folder that nothing uses, and delete them."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from s2s.errors import S2SError
from s2s.stages.clean_users import Census
from s2s.store.artifact import Artifact, PathLike, files_in, is_artifact
from s2s.store.inputs import Paths, list_paths
from s2s.store.lock import writer_lock
from s2s.store.publish import work_folder
from s2s.store.uses import DEFAULT_NAME, is_read, is_written, without_readers

log = logging.getLogger(__name__)

DAYS = 7.0
LEFTOVER = "leftover"
"""The kind of what a killed writer left."""

_DAY = 24 * 60 * 60
_BUSY = "in use now"


@dataclass(frozen=True)
class Entry:
    path: Path
    kind: str
    bytes: int
    idle_days: float
    """Since it was last written, read or asked for again."""
    kept: str | None
    """The reason to keep it, or None if it is unused."""


def clean(
    work: PathLike | None = None,
    *,
    older_than: float = DAYS,
    keep: Paths = (),
    delete: bool = False,
) -> list[Entry]:
    """Each artifact in the work folder and what keeps it. With `delete`, the others are deleted.

    >>> sum(entry.bytes for entry in clean(older_than=30) if not entry.kept)
    """
    if not older_than >= 0:
        raise S2SError(f"--older-than {older_than}: give a number of days, 0 or more")
    folder = Path(work or work_folder())
    if not folder.is_dir():
        raise S2SError(f"{folder}: no such work folder; name it, or set S2S_WORK")
    if is_artifact(folder):
        raise S2SError(f"{folder}: is an artifact; name the work folder that holds it")
    named = {Artifact.open_unchecked(path).path.resolve() for path in list_paths(keep)}
    census = Census(folder, named)
    for path in sorted(census.unreadable):
        doubt = f"{path}: permission denied, so clean cannot tell what it needs"
        if delete:
            raise S2SError(f"{doubt}; make it readable, or clean as a user who can read it")
        log.warning("%s", doubt)
    folder, cutoff, artifacts = folder.resolve(), time.time() - older_than * _DAY, census.artifacts
    reached = {path: f"linked from {link}" for path, link in census.links.items()}
    reached |= dict.fromkeys(named, "named with --keep")
    own = {path: found for path, found in artifacts.items() if path.parent == folder}
    entries = {
        path: _entry(path, found.manifest.kind, reached.get(path) or _reason(found, cutoff))
        for path, found in sorted(own.items())
    }
    needs = {path: _ancestors(path, artifacts) for path in artifacts}

    def keep_inputs(user: Path) -> None:
        for path in needs[user] & entries.keys():
            if not entries[path].kept:
                name = user.name if user in own else user
                entries[path] = replace(entries[path], kept=f"needed by {name}")

    for user in [path for path in sorted(artifacts) if path not in own or entries[path].kept]:
        keep_inputs(user)
    # An artifact has more ancestors than any of its inputs, so it goes before they do.
    for path in sorted(entries, key=lambda path: -len(needs[path])) if delete else ():
        if not entries[path].kept and (reason := _delete(own[path], cutoff)):
            entries[path] = replace(entries[path], kept=reason)
            keep_inputs(path)
    return [*entries.values(), *_leftovers(folder, delete)]


def _ancestors(path: Path, artifacts: dict[Path, Artifact]) -> set[Path]:
    found: set[Path] = set()
    waiting = [path]
    while waiting:
        user = artifacts[waiting.pop()]
        inputs = (set(map(user.input_path, user.manifest.inputs)) & artifacts.keys()) - found
        found |= inputs
        waiting += inputs
    return found


def _reason(artifact: Artifact, cutoff: float, probe: bool = True) -> str | None:
    """Why an artifact is kept for its own sake."""
    manifest, path = artifact.manifest, artifact.path
    if manifest.kind == "run" or manifest.stage.startswith("train"):
        return "training"
    if path.name != f"{manifest.stage}-{manifest.identity[:12]}":
        return "named by you"
    empty = [it.name for it in path.rglob("*") if it.is_dir() and not any(it.iterdir())]
    if foreign := artifact.unlisted_files() or empty:
        return f"holds {foreign[0]}, which s2s did not write"
    if not _can_be_made_again(artifact):
        return "cannot be made again"
    if probe and (is_read(path) or is_written(path)):
        return _BUSY
    # Writing a manifest again dates its folder, and so does reading it.
    return "used lately" if path.stat().st_mtime > cutoff else None


def _can_be_made_again(artifact: Artifact) -> bool:
    for role, link in artifact.manifest.inputs.items():
        try:
            found = Artifact.open_unchecked(artifact.input_path(role))
        except (S2SError, PermissionError):
            return False
        if found.manifest.digest != link.digest or found.damaged_files():
            return False
    return bool(artifact.manifest.inputs) or artifact.manifest.kind == "dataset"


def _delete(artifact: Artifact, cutoff: float) -> str | None:
    """Delete it, unless a reason to keep it has come up since the first look."""
    if is_written(artifact.path):
        return _BUSY
    with writer_lock(artifact.path) as scratch, without_readers(artifact.path) as alone:
        if not artifact.path.exists():
            return None
        if reason := _reason(artifact, cutoff, probe=False) if alone else _BUSY:
            return reason
        artifact.path.rename(scratch / "unused")  # So that it is never seen half deleted.
    return None


def _leftovers(folder: Path, delete: bool) -> Iterator[Entry]:
    for home in sorted(folder.glob(".*.partial")):
        target = folder / home.name[1:].removesuffix(".partial")
        if home.is_symlink() or target.is_symlink() or not DEFAULT_NAME.fullmatch(target.name):
            continue
        with suppress(FileNotFoundError, NotADirectoryError):  # Its writer has just finished.
            if {path.name for path in home.iterdir()} - {"lock", "scratch"}:
                continue
            if not is_written(target):
                yield _entry(home, LEFTOVER, None)
                if delete:
                    with writer_lock(target):
                        pass  # Taking the lock clears what its last holder left.


def _entry(path: Path, kind: str, kept: str | None) -> Entry:
    size = 0
    with suppress(FileNotFoundError):  # A run that is training prunes its checkpoints.
        for file in files_in(path).values():
            size += file.lstat().st_size
    return Entry(path, kind, size, max(time.time() - path.stat().st_mtime, 0) / _DAY, kept)
