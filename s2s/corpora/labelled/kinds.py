"""Whether the inputs of `classify` are text, or something else."""

import re
import tarfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import islice
from pkgutil import resolve_name
from typing import NamedTuple

from s2s.corpora.labelled.columns import names_columns
from s2s.corpora.labelled.formats import FOLDER, READERS
from s2s.corpora.speech import columns, tables
from s2s.corpora.speech.inputs import Input, InTar
from s2s.corpora.speech.stores import AUDIO_SUFFIXES, Disk, Place
from s2s.errors import S2SError
from s2s.schema import AUDIO, TEXT, schema_for, schema_of
from s2s.store.artifact import Artifact

_SAMPLE_LINES = 20
_SAMPLE_MEMBERS = 5000
"""A tar is judged by its start, so that a run with no work to do never reads it all."""


class Kind(NamedTuple):
    suffixes: tuple[str, ...]
    formats: str
    """Where its table of formats is. Text is read with no library for any other kind."""
    is_header: Callable[[Sequence[str]], bool]
    """Whether these are the columns of a list of its files."""
    opens: Callable[[Place], bool]
    """Whether it is one of its files, for a pipe, which has no suffix."""


def _lists_audio(names: Sequence[str]) -> bool:
    return columns.find_layout(schema_of("classify", AUDIO), names, (), "") is not None


def _is_recording(place: Place) -> bool:
    from s2s.audio.read import AudioFile

    with closing(AudioFile(place.text().path)):
        return True


KINDS = {
    AUDIO: Kind(AUDIO_SUFFIXES, "s2s.corpora.speech.formats:FORMATS", _lists_audio, _is_recording)
}
"""What is none of these is text."""


def kind_of(inputs: Sequence[Input], format: str | None, encoding: str) -> str:
    as_text = format in (None, *READERS["classify"].formats, FOLDER)
    for name, kind in KINDS.items():
        if not as_text and format in resolve_name(kind.formats):
            return name
        if any(_holds(item, name, encoding) for item in inputs):
            return name
    return TEXT


def _holds(item: Input, name: str, encoding: str) -> bool:
    kind = KINDS[name]
    if isinstance(item, Artifact):
        return schema_for(item.manifest).input == name
    with suppress(S2SError, tarfile.TarError, EOFError, OSError):  # The reader says what is wrong.
        if isinstance(item, InTar):
            with tarfile.open(item.archive.path) as tar:
                members = islice(tar, _SAMPLE_MEMBERS)
                return any(member.name.lower().endswith(kind.suffixes) for member in members)
        names = [item.path] if item.is_file() else item.tree.walk(item.path)
        if any(name.lower().endswith(kind.suffixes) for name in names):
            return True
        lists = [item] if item.is_file() else [item / name for name in tables.among(names)]
        if any(_is_list(place, kind, encoding) for place in lists[:_SAMPLE_LINES]):
            return True
    with suppress(S2SError, ModuleNotFoundError):
        if isinstance(item, Place) and isinstance(item.tree, Disk):
            return item.path in item.tree.copies and kind.opens(item)
    return False


def _is_list(place: Place, kind: Kind, encoding: str) -> bool:
    """Whether its rows name such files, or its header has a column of them and none of text."""
    lines = islice(filter(str.strip, place.text().lines(encoding)), _SAMPLE_LINES)
    rows = [[cell.strip() for cell in re.split('[,;\t|"]', line)] for line in lines]
    naming = sum(any(cell.lower().endswith(kind.suffixes) for cell in row) for row in rows)
    if naming and 2 * naming >= len(rows):
        return True
    return bool(rows) and not names_columns(rows[0], False) and kind.is_header(rows[0])
