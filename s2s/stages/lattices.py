"""A decode's word lattices, as a Kaldi archive and its table of words."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from s2s.errors import S2SError
from s2s.schema import ID
from s2s.stages.decode_files import Names, key_of
from s2s.store.artifact import PathLike
from s2s.store.lines import DECOMPRESSORS, STDIN, open_bytes

ARCHIVE, WORDS = "lattices.ark", "words.txt"

Keep = Callable[[Mapping[str, Any], Any], Any]
"""Writes a row's lattice, and gives its output back without it."""

_ENTRY = re.compile(rb"$|\S+ (\0B|\xd6\xfd\xb2\x7e)")  # A key, and then OpenFst's magic number.


def check_lattices(file: PathLike) -> None:
    """Before the work. With its value forgotten, the option would take a recording's name."""
    path = Path(file)
    if str(file) == STDIN or not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise S2SError(f"--lattices {file}: name a file in a folder that exists")
    if path.exists():
        with open_bytes(path) as old:
            if not _ENTRY.match(old.read(4096)):
                raise S2SError(f"{file}: exists and holds no lattices; choose another --lattices")


@contextmanager
def lattices_in(folder: Path, decoder: Any) -> Iterator[Keep]:
    if not getattr(decoder.options, "lattice", False):
        yield lambda row, output: output
        return
    from s2s.search.ctc import WordSymbols, kaldi_entry

    search, keys = decoder.recognizer.search, Names()
    symbols = search.symbols if decoder.options.graph else WordSymbols(search.words)

    def keep(row: Mapping[str, Any], output: Any) -> Any:
        if output.channels:
            own = [keep({ID: f"{row[ID]}-{n}"}, each) for n, each in enumerate(output.channels)]
            return replace(output, channels=own)
        if output.lattice is not None:
            archive.write(kaldi_entry(keys.distinct(key_of(row[ID])), output.lattice, symbols))
        return replace(output, lattice=None)

    with (folder / ARCHIVE).open("wb") as archive:
        yield keep
    (folder / WORDS).write_text(symbols.text(), encoding="utf-8")


@contextmanager
def lattices_at(file: PathLike | None, decoder: Any) -> Iterator[Keep]:
    """The files appear once every row has been written."""
    if not file:
        yield lambda row, output: output
        return
    with tempfile.TemporaryDirectory(prefix="s2s-") as folder:
        with lattices_in(Path(folder), decoder) as keep:
            yield keep
        copy_lattices(Path(folder), file)


def copy_lattices(folder: Path, file: PathLike) -> None:
    """The words of `lat.ark` go in `lat.words.txt`, as a `words.txt` there may be the user's."""
    path = Path(file)
    opener = DECOMPRESSORS.get(path.suffix.lower(), open)
    with (folder / ARCHIVE).open("rb") as source, opener(path, "wb") as target:
        shutil.copyfileobj(source, target)
    shutil.copyfile(folder / WORDS, path.with_suffix(f".{WORDS}"))
