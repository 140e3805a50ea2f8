"""What each path on the command line stands for: a folder, a file, a part of a tar, an artifact."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from s2s.corpora.speech.archive import Archive, is_tar
from s2s.corpora.speech.stores import Disk, Place, is_own
from s2s.errors import S2SError
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile, gather_inputs

_CONTAINERS = (".zip", ".7z", ".zst", ".rar", ".xlsx", ".xls", ".ods", ".parquet", ".arrow")


@dataclass(frozen=True)
class InTar:
    """Finding its place means reading the tar, which a run with no work to do never does."""

    archive: Archive
    part: str = ""


Input = Place | InTar | Artifact


def place_of(item: Place | InTar) -> Place:
    return item.archive.find(item.part) if isinstance(item, InTar) else item


@contextmanager
def open_inputs(paths: Sequence[str]) -> Iterator[dict[str, Input]]:
    """`corpus.tar/dev` is the file or folder in that tar whose path ends with `dev`."""
    disk = Disk()
    archives: dict[Path, Archive] = {}

    def opened(name: str, file: Path, part: str = "") -> Input:
        if Path(name).suffix.lower() in _CONTAINERS and file.is_file():
            raise S2SError(f"{name}: s2s does not read {Path(name).suffix} files; unpack it")
        if not (file.is_file() and is_tar(name, file)):
            return Place(disk, name)
        return InTar(archives.setdefault(file.resolve(), Archive(name, file)), part)

    found: dict[str, Input] = {}
    for path in filter(lambda path: path not in ("", "-"), paths):
        file = Path(path)
        tar = next(filter(os.path.isfile, file.parents), None)
        if tar and is_tar(tar.name, tar):
            found[path] = opened(str(tar), tar, file.relative_to(tar).as_posix())
        elif (os.path.isfile(file) or os.path.isdir(file)) and not is_own(file):  # noqa: PTH112, PTH113
            found[path] = opened(str(file), file)
    with gather_inputs([path for path in paths if path not in found]) as others:
        for path, item in others.items():
            if isinstance(item, InputFile):
                disk.copies[item.name] = item.path
            found[path] = opened(item.name, item.path) if isinstance(item, InputFile) else item
        yield found
