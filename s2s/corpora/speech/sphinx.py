"""CMU Sphinx's layout, as AN4 has it: NAME.fileids and NAME.transcription, and ../wav."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from s2s.corpora.speech.listing import MISSING, Listing, Request, Utterance, split_named
from s2s.corpora.speech.locating import locate
from s2s.corpora.speech.stores import Place
from s2s.errors import S2SError

_LINE = re.compile(r"(.*)\(([^()\s]+)\)")
_MARKS = re.compile(r"</?s>|<sil>|\+\+\w+\+\+")
_PRONUNCIATION = re.compile(r"\(\d+\)$")


def find(root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    split = map(posixpath.splitext, names)
    for stem in sorted({stem for stem, end in split if end in (".fileids", ".transcription")}):
        if (place := root / f"{stem}.fileids").is_file():
            read = partial(_read, place, root / f"{stem}.transcription")
            yield Listing(posixpath.basename(stem), place, read, split_named(stem))


def _read(files: Place, transcription: Place, request: Request) -> list[Utterance]:
    """A transcript names its file by the whole path, or by its last part."""
    paths = [line for _, line in request.lines(files)]
    entries = list(_entries(transcription, request)) if transcription.is_file() else []
    if [name for _, name, _ in entries] == list(map(posixpath.basename, paths)):
        # In step, names may repeat from folder to folder.
        entries = [(at, path, text) for (at, _, text), path in zip(entries, paths, strict=True)]
    texts = request.by_id(entries)
    utterances = []
    for path in request.by_id((str(files), path, "") for path in paths):
        folder, name = posixpath.split(path)
        text = texts.pop(path if path in texts else name, None)
        utterances.append(Utterance(path, None, text, posixpath.basename(folder), name))
    for name, text in texts.items():
        utterances.append(Utterance("", None, text, "", name, fault=f"{MISSING}: not in fileids"))
    usual = files.parent.parent / "wav"
    if not request.audio and any((usual / path).with_audio_suffix() for path in paths):
        request = replace(request, audio=usual)
    locate(utterances, files.parent, request)
    return utterances


def _entries(transcription: Place, request: Request) -> Iterator[tuple[str, str, str]]:
    for where, line in request.lines(transcription):
        if not (found := _LINE.fullmatch(line)):
            raise S2SError(f"{where}: a line must end with its id, as in `YES (an251-fash-b)`")
        words = (_PRONUNCIATION.sub("", word) for word in _MARKS.sub(" ", found[1]).split())
        yield where, found[2], " ".join(words)
