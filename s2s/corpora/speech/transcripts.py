"""The transcript of a recording that no list names: a file beside it, or in a parallel folder."""

import posixpath
import re
from functools import lru_cache

from s2s.corpora.speech.listing import UNSUPPORTED, Request, Utterance
from s2s.corpora.speech.stores import Place

AUDIO_FOLDER = re.compile(r"(wav|audio|flac|mp3|clip|recording)s?(\d+\w*|_\w+)?", re.IGNORECASE)
"""The name of a folder that says no more than that it holds audio."""

_SUFFIXES = (".normalized.txt", ".txt", ".TXT", ".lab")
_TEXT_FOLDERS = ("txt", "text", "texts", "transcript", "transcripts", "transcriptions", "lab")
_TIMIT_SPAN = re.compile(r"\A\d+ \d+ ")
# Subtitles, Audacity's labels, and HTK's.
_TIMES = re.compile(r"\d:\d\d[.,]\d+ --> |\A\d+\.\d{3,} \d+\.\d{3,} |\A0 \d{5,} \D")


def files_for(audio: Place) -> list[Place]:
    """Where its transcript may be beside it, in the order of choice."""
    stem = posixpath.splitext(audio.path)[0]
    paths = [*(stem + suffix for suffix in _SUFFIXES), f"{audio.path}.txt"]
    return [Place(audio.tree, path) for path in paths]


def transcribed(name: str, audio: Place, request: Request) -> Utterance:
    place = next(filter(Place.is_file, files_for(audio)), None)
    if not place and (parallel := _parallel(audio.parent)):
        top, folder = parallel
        if place := next(filter(Place.is_file, files_for(folder / audio.name)), None):
            request.reading.remark(f"transcripts are taken from {top}")
    if not place:
        return Utterance(name, audio, None)
    text = " ".join(" ".join(place.text().lines(request.reading.encoding)).split())
    stem = posixpath.splitext(audio.path)[0]
    if _TIMIT_SPAN.match(text) and any(audio.tree.is_file(stem + it) for it in (".PHN", ".phn")):
        text = _TIMIT_SPAN.sub("", text)
    fault = f"{UNSUPPORTED}: {place.name} holds times; list segments in a table, by start and end"
    return Utterance(name, audio, text, fault=fault if _TIMES.search(text) else "")


@lru_cache(1)
def _parallel(folder: Place) -> tuple[Place, Place] | None:
    """For `wav48/p225`, `txt` and `txt/p225`, if there are files in that."""
    parts = folder.path.split("/")
    for level in reversed(range(len(parts))):
        for name in _TEXT_FOLDERS if AUDIO_FOLDER.fullmatch(parts[level]) else ():
            top = Place(folder.tree, "/".join([*parts[:level], name]))
            if folder.tree.files_in((found := top / "/".join(parts[level + 1 :])).path):
                return top, found
    return None
