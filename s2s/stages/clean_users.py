"""The artifacts in a work folder, and those elsewhere that may have been made from them."""

import os
from collections.abc import Iterable
from pathlib import Path

from s2s.errors import S2SError
from s2s.store.artifact import RUN_MANIFEST, Artifact, is_artifact
from s2s.store.manifest import MANIFEST
from s2s.store.uses import DEFAULT_NAME, noted_places


class Census:
    def __init__(self, work: Path, named: Iterable[Path]) -> None:
        """`work` is as the user spelt it: a link may stand where the folder once was."""
        self.unreadable: set[Path] = set()
        """What may be or hold a user of the work folder, but is closed to this process."""
        homes, notes = [work.resolve(), _normal(work)], noted_places(work)
        known = [homes[0], *(_normal(home / note) for home in homes for note in notes)]
        moved = [_normal(home / note) for home in homes for note in notes if not note.is_absolute()]
        guessed = [*(home.parent for home in homes), *(it for at in moved for it in _renamed(at))]
        seen: list[Path] = []
        for place in dict.fromkeys([*known, *guessed]):
            found, closed = _within(place)
            seen += found
            if place in known:  # Any other place, such as /tmp, has strangers' folders.
                self.unreadable.update(closed)
        self.links = {path.resolve(): path for path in seen if path.is_symlink()}
        """The symbolic links to artifacts, by where they lead."""
        self.artifacts = self._with_inputs([*seen, *named])

    def _with_inputs(self, paths: Iterable[Path]) -> dict[Path, Artifact]:
        """The artifacts at `paths` and all that they were made from, by real path."""
        found: dict[Path, Artifact] = {}
        waiting = [path.resolve() for path in paths]
        while waiting:
            if (path := waiting.pop()) in found or not is_artifact(path):
                continue
            try:
                found[path] = Artifact.open_unchecked(path)
            except S2SError as error:
                if _made_by_s2s(path):
                    raise S2SError(
                        f"{error}\nclean cannot tell what {path} needs; mend it or delete it first"
                    ) from None
            except PermissionError:
                self.unreadable.add(path)
            else:
                waiting += map(found[path].input_path, found[path].manifest.inputs)
        return found


def _normal(path: Path) -> Path:
    """Absolute, with no link followed."""
    return Path(os.path.normpath(path.absolute()))


def _renamed(place: Path) -> list[Path]:
    """For a place that is gone, those that it would be if one folder had only been renamed."""
    if os.path.isdir(place):  # noqa: PTH112 (never raises)
        return []
    home = next(filter(os.path.isdir, place.parents))
    rest = place.relative_to(home).parts[1:]
    return list(filter(os.path.isdir, (path.joinpath(*rest) for path in home.glob("*"))))


def _within(place: Path) -> tuple[list[Path], list[Path]]:
    """The artifacts in `place`, and the folders that cannot be looked into."""
    try:
        paths = sorted(path for path in place.iterdir() if path.name != "lost+found")
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except PermissionError:
        return [], [place]
    return list(filter(is_artifact, paths)), list(filter(_is_closed, paths))


def _is_closed(path: Path) -> bool:
    try:
        (path / MANIFEST).stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _made_by_s2s(folder: Path) -> bool:
    """Of a folder whose manifest cannot be read. Other programs have files of that name too."""
    with (folder / (MANIFEST if (folder / MANIFEST).exists() else RUN_MANIFEST)).open("rb") as file:
        return bool(DEFAULT_NAME.fullmatch(folder.name)) or b'"format": "s2s"' in file.read(100)
