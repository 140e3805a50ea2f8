"""Where recordings and the lists of them are: on disk, behind commands, or in a dataset."""

import io
import os
import posixpath
import shlex
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from s2s.audio.decoding import Unreadable
from s2s.errors import S2SError
from s2s.progress import progress
from s2s.schema import AUDIO
from s2s.store.artifact import Artifact
from s2s.store.cache import cache_folder
from s2s.store.inputs import InputFile
from s2s.store.manifest import hash_file, hash_value
from s2s.store.shards import read_batches

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".sph", ".nist", ".aiff", ".aif", ".au", ".caf", ".w64", ".wv"),
    *(".opus", ".ogg", ".oga", ".mp3", ".m4a", ".m4b", ".aac", ".wma", ".amr", ".mka", ".webm"),
    *(".mp4", ".mkv", ".mov", ".avi", ".flv", ".3gp", ".mpg"),
)
"""Lossless first, which is the order of choice among files of one name."""
THREADS = min(os.cpu_count() or 1, 8)

Opener = Callable[[], AbstractContextManager[bytes | BinaryIO]]
"""Gives a recording's content, in any thread."""

_SETTLED_NS = 2 * 10**9
"""A file that is younger could change again and keep its times."""


class Store(ABC):
    @abstractmethod
    def openers(self, keys: Collection[str]) -> Iterator[tuple[str, Opener]]:
        """In the order that is quickest to read."""

    @abstractmethod
    def digest(self, keys: Sequence[str]) -> str:
        """Changes whenever the content of one of them does."""


class Tree(Store):
    """A store whose keys are paths."""

    def __init__(self) -> None:
        self._stems: dict[str, dict[str, str]] = {}

    @abstractmethod
    def files_in(self, folder: str) -> Collection[str]: ...

    @abstractmethod
    def walk(self, folder: str) -> list[str]:
        """The sorted paths, from `folder`, of all the files below it that are not hidden."""

    @abstractmethod
    def is_file(self, path: str) -> bool: ...

    @abstractmethod
    def text(self, path: str) -> InputFile: ...

    def shown(self, path: str) -> str:
        return path

    def audio_named(self, folder: str, stem: str) -> str | None:
        """The name in `folder` that is `stem` and an audio suffix."""
        if folder not in self._stems:
            names = sorted(filter(is_audio, self.files_in(folder)), key=audio_rank, reverse=True)
            self._stems[folder] = {posixpath.splitext(name)[0]: name for name in names}
        return self._stems[folder].get(stem)


class Place(NamedTuple):
    """A file or a folder, on disk or in a tar."""

    tree: Tree
    path: str

    def __truediv__(self, name: str) -> "Place":
        path = name if self.path == "." else posixpath.join(self.path, name)
        return Place(self.tree, path) if name else self

    def __str__(self) -> str:
        return self.tree.shown(self.path)

    @property
    def name(self) -> str:
        return Path(os.path.abspath(str(self))).name  # noqa: PTH100 (links keep their names)

    @property
    def parent(self) -> "Place":
        return Place(self.tree, posixpath.normpath(posixpath.join(self.path, "..")))

    def is_file(self) -> bool:
        return self.tree.is_file(self.path)

    def text(self) -> InputFile:
        return self.tree.text(self.path)

    def with_audio_suffix(self) -> "Place | None":
        folder, stem = posixpath.split(self.path)
        name = self.tree.audio_named(folder or ".", stem)
        return Place(self.tree, posixpath.join(folder, name)) if name else None


class Disk(Tree):
    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[str, Path] = {}
        """Of pipes and URLs, by name."""

    def real(self, path: str) -> Path:
        return self.copies.get(path) or Path(path)

    def files_in(self, folder: str) -> Collection[str]:
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_file()]
        return ()

    def walk(self, folder: str) -> list[str]:
        def refuse(error: OSError) -> None:
            raise S2SError(f"{error.filename}: {error.strerror}")

        found = []
        for above, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
            # Links are followed unless they lead back up, and no artifact is part of a corpus.
            below = (Path(above, name) for name in folders if not is_hidden(name))
            folders[:] = [it.name for it in below if not (is_own(it) or _leads_back(it))]
            prefix = "".join(f"{part}/" for part in Path(above).relative_to(folder).parts)
            found += [prefix + name for name in files if not is_hidden(name)]
        return sorted(found)

    def is_file(self, path: str) -> bool:
        return path in self.copies or os.path.isfile(path)  # noqa: PTH113 (any text is safe here)

    def text(self, path: str) -> InputFile:
        return InputFile(path, self.real(path), "")

    def openers(self, keys: Collection[str]) -> Iterator[tuple[str, Opener]]:
        return ((key, partial(io.FileIO, self.real(key))) for key in keys)

    def digest(self, keys: Sequence[str]) -> str:
        return hash_files(list(map(self.real, keys)))


class Commands(Store):
    """Shell commands that write audio to stdout."""

    def openers(self, keys: Collection[str]) -> Iterator[tuple[str, Opener]]:
        return ((key, partial(_output_of, key)) for key in keys)

    def digest(self, keys: Sequence[str]) -> str:
        """Of the commands, and of the files that their words name."""
        words = []
        for command in keys:
            with suppress(ValueError):
                lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                words += list(lexer)
        files = map(Path, filter(os.path.isfile, dict.fromkeys(words)))
        return hash_value([keys, hash_files(list(files))])


class Rows(Store):
    """The audio in one split of a dataset, or in a `column` of a voice's hypotheses, by id."""

    def __init__(self, dataset: Artifact, split: str, column: str = AUDIO) -> None:
        self._dataset, self._split, self._column = dataset, split, column

    def openers(self, keys: Collection[str]) -> Iterator[tuple[str, Opener]]:
        for batch in read_batches(self._dataset, self._split, ["id", self._column]):
            for key, audio in zip(batch["id"].to_pylist(), batch[self._column], strict=True):
                if key in keys:
                    yield key, in_memory(audio.as_py())

    def digest(self, keys: Sequence[str]) -> str:
        return hash_value([self._dataset.manifest.digest, self._split, keys])


def in_memory(content: bytes) -> Opener:
    return lambda: nullcontext(content)


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def audio_rank(name: str) -> tuple[int, str]:
    return AUDIO_SUFFIXES.index(name[name.rfind(".") :].lower()), name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_own(path: Path) -> bool:
    """Whether it is an artifact or its manifest. NeMo's lists are often `manifest.json` too."""
    for file in [path] if path.suffix == ".json" else [path / "manifest.json", path / "run.json"]:
        with suppress(OSError):
            if file.is_file():
                with file.open("rb") as opened:
                    return b'"format": "s2s"' in opened.read(64)
    return False


def hash_files(paths: Sequence[Path]) -> str:
    """The hash of their content, which is remembered for as long as none is written to."""
    stats = [path.stat() for path in paths]
    stamp = hash_value(
        [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    )
    note = cache_folder() / "hashes" / stamp
    with suppress(OSError):
        if len(known := note.read_text("ascii", "replace")) == len(stamp):
            return known
    settled = all(time.time_ns() - stat.st_ctime_ns > _SETTLED_NS for stat in stats)
    hashes = []
    with progress("hash", len(paths)) as update, ThreadPool(THREADS) as pool:
        for found in pool.imap(_hash_or_fault, paths, chunksize=16):
            hashes.append(found)
            update(len(hashes), f"{len(hashes):,} files")
    digest = hash_value(hashes)
    with suppress(OSError):
        if settled and paths:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest, "ascii")
    return digest


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(
        above.resolve().is_relative_to(folder.resolve()) for above in folder.parents
    )


def _hash_or_fault(path: Path) -> str:
    try:
        return hash_file(path)
    except OSError as error:  # Its row will be rejected.
        return str(error.errno)


@contextmanager
def _output_of(command: str) -> Iterator[Any]:
    with tempfile.TemporaryFile(buffering=0) as output:
        done = subprocess.run(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise Unreadable(f"its command exited with {done.returncode} ({said or 'no message'})")
        yield output
