"""A tar as a tree of files, read from start to end: once for its lists, and once for its audio."""

import lzma
import posixpath
import tarfile
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from s2s.corpora.speech.stores import Opener, Place, Tree, hash_files, in_memory, is_hidden
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.store.inputs import InputFile
from s2s.store.lines import DECOMPRESSORS, read_lines
from s2s.store.manifest import hash_value

TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_LIST_BYTES = 4 << 30
"""Of all the lists and transcripts in one tar, which are kept in memory, compressed."""

_LIST_SUFFIXES = (
    *(".txt", ".lab", ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson"),
    *(".scp", ".fileids", ".transcription"),
)
_LIST_NAMES = ("text", "segments", "utt2spk", "reco2file_and_channel")
_IN_MEMORY_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class _Member:
    offset: int
    size: int
    packed: bytes | None
    """Its content, if it could be a list."""


@dataclass(frozen=True)
class _List(InputFile):
    packed: bytes = field(default=b"", repr=False)

    def lines(self, encoding: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(prefix="s2s-") as copy:  # The line reader takes a path.
            copy.write(zlib.decompress(self.packed))
            copy.flush()
            yield from read_lines(copy.name, encoding, self.name)


class Archive(Tree):
    """Its paths start with "/". Nothing in it can lead to a file outside it."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__()
        self._name, self.path = name, path

    def find(self, part: str) -> Place:
        """The one file or folder whose path ends with `part`."""
        if (wanted := _rooted(part)) == "/":
            return Place(self, "/")
        folders = {str(above) for path in self._folders for above in Path(path, "x").parents}
        found = sorted(path for path in {*self._members, *folders} if path.endswith(wanted))
        if wanted in found or len(found) == 1:
            return Place(self, wanted if wanted in found else found[0])
        others = found or sorted(folders - {"/"}, key=lambda path: (path.count("/"), path))
        raise S2SError(
            f"{self._name}: holds {'more than one' if found else 'no'} {part}; "
            f"it has {', '.join(path[1:] for path in others[:6]) or 'no folders'}"
        )

    def files_in(self, folder: str) -> Collection[str]:
        return self._folders.get(_rooted(folder), ())

    def walk(self, folder: str) -> list[str]:
        prefix = _rooted(folder).rstrip("/") + "/"
        return sorted(path[len(prefix) :] for path in self._members if path.startswith(prefix))

    def is_file(self, path: str) -> bool:
        return _rooted(path) in self._members

    def text(self, path: str) -> InputFile:
        if (packed := self._members[_rooted(path)].packed) is None:
            raise S2SError(f"{self.shown(path)}: not the name of a list; unpack it to read it")
        return _List(self.shown(path), self.path, "", packed)

    def shown(self, path: str) -> str:
        return self._name + _rooted(path).rstrip("/")

    def digest(self, keys: Sequence[str]) -> str:
        return hash_value([hash_files([self.path]), keys])

    def openers(self, keys: Collection[str]) -> Iterator[tuple[str, Opener]]:
        members = {key: self._members[_rooted(key)] for key in keys}
        with self._open() as tar:
            for key in sorted(members, key=lambda key: members[key].offset):
                tar.fileobj.seek(members[key].offset)
                if (size := members[key].size) <= _IN_MEMORY_BYTES:
                    yield key, in_memory(tar.fileobj.read(size))
                    continue
                copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (its opener closes it)
                for done in range(0, size, _IN_MEMORY_BYTES):
                    copy.write(tar.fileobj.read(min(size - done, _IN_MEMORY_BYTES)))
                yield key, partial(closing, copy)

    @cached_property
    def _members(self) -> dict[str, _Member]:
        members, links, kept = {}, {}, 0
        with self._open() as tar, progress(f"list {self._name}") as update:
            while entry := tar.next():
                tar.members.clear()
                path = _rooted(entry.name)
                if any(map(is_hidden, path.split("/"))):
                    continue
                if entry.islnk() or entry.issym():
                    start = posixpath.dirname(path) if entry.issym() else "/"
                    links[path] = _rooted(posixpath.join(start, entry.linkname))
                elif entry.isfile() and not entry.issparse():
                    packed = None
                    if _could_be_list(path):
                        if (kept := kept + entry.size) > MAX_LIST_BYTES:
                            raise S2SError(
                                f"{self._name}: its lists are over the limit of "
                                f"{MAX_LIST_BYTES >> 30} GB; unpack it"
                            )
                        packed = zlib.compress(tar.extractfile(entry).read(), 1)
                    members[path] = _Member(entry.offset_data, entry.size, packed)
                update(len(members), f"{len(members):,} files")
            # tarfile takes a lost or a damaged header for the end, which is marked by zeros.
            if tar.fileobj.tell() != tar.offset + tarfile.BLOCKSIZE:
                raise EOFError
            while rest := tar.fileobj.read(_IN_MEMORY_BYTES):
                if rest.strip(b"\0"):
                    raise EOFError
        return members | {path: members[to] for path, to in links.items() if to in members}

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for folder, name in map(posixpath.split, self._members):
            folders[folder].append(name)
        return dict(folders)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with tarfile.open(self.path) as tar:
                yield tar
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            cause = getattr(error, "strerror", None) or "not a whole tar; download or pack it again"
            raise S2SError(f"{self._name}: {cause}") from error


def is_tar(name: str, path: Path) -> bool:
    """By its name, or for a pipe or a download that has no suffix, by its content."""
    if Path(name).suffix:
        return name.lower().endswith(TAR_SUFFIXES)
    try:
        return tarfile.is_tarfile(path)
    except (EOFError, OSError, zlib.error):
        return False


def _rooted(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _could_be_list(path: str) -> bool:
    stem, suffix = posixpath.splitext(name := posixpath.basename(path).lower())
    return (stem if suffix in DECOMPRESSORS else name).endswith(
        _LIST_SUFFIXES
    ) or name in _LIST_NAMES
