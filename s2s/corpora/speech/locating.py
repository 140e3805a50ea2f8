"""From the names of recordings in a list, to the files that they mean."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from s2s.corpora.speech.listing import MISSING, Request, Utterance
from s2s.corpora.speech.stores import Disk, Place, is_audio

_SUBFOLDERS = ("", "clips", "wavs", "wav", "audio")
_LEVELS_UP = 4
_MOST_DROPPED = 16
_SAMPLE = 50
_URL = re.compile(r"\w+://")


def locate(
    utterances: Sequence[Utterance], near: Place, request: Request, from_cwd: bool = False
) -> None:
    """Give each its audio, or a fault. The list is in the folder `near`.

    All the names of a list start from one folder, so a lost file is never taken for a namesake.
    `from_cwd` says that by the format's own rule, that is the current folder.
    """
    waiting = [it for it in utterances if it.audio is None and not it.fault]
    names = list(dict.fromkeys(it.file for it in waiting))
    bases = list(dict.fromkeys(_bases(near, request.audio, from_cwd)))
    base, dropped = _likeliest(names[:: len(names) // _SAMPLE + 1], bases)
    if dropped:
        request.reading.remark(
            f"its paths lead nowhere, so they are looked for in {base} without their first "
            f"{f'{dropped} folders' if dropped > 1 else 'folder'}; --audio names another place"
        )
    elif base != bases[0] and not names[0].startswith("/"):
        request.reading.remark(f"its paths start from {base}")
    found = {name: _find(base, name, dropped) for name in names}
    for name, place in found.items():
        if place and is_audio(name) and (real := _suffix(place.path)) != _suffix(name):
            request.reading.note(
                f"absent {_suffix(name)} files read from {real} files of that name"
            )
    for utterance in waiting:
        utterance.audio = found[utterance.file]
        if utterance.audio is None:
            utterance.fault = f"{MISSING}: {_why_missing(utterance.file)}"


def _bases(near: Place, chosen: Place | None, from_cwd: bool) -> Iterator[Place]:
    if chosen:
        tops = (
            {path.partition("/")[0] for path in chosen.tree.walk("/")} if chosen.path == "/" else ()
        )
        for root in [chosen, *(chosen / top for top in tops if len(tops) == 1)]:
            yield from (root / name for name in _SUBFOLDERS)
        return
    current = [Place(near.tree, ".")] if isinstance(near.tree, Disk) else []
    yield from current if from_cwd else ()
    yield near
    yield from current
    for level in range(_LEVELS_UP + 1):
        yield from (near / name for name in (_SUBFOLDERS if level < 2 else [""]))
        near = near.parent


def _likeliest(sample: Sequence[str], bases: Sequence[Place]) -> tuple[Place, int]:
    """The folder, and how many folders to drop from each name, as for a corpus that has moved."""
    depth = max((len(_parts(name)) for name in sample), default=0)
    for dropped in range(min(depth, _MOST_DROPPED)):
        best, most = bases[0], 0
        for base in bases:
            if (hits := sum(bool(_find(base, name, dropped)) for name in sample)) > most:
                best, most = base, hits
            if most == len(sample):
                break
        if most > (len(sample) // 2 if dropped else 0):
            return best, dropped
    return bases[0], 0


def _find(base: Place, name: str, dropped: int) -> Place | None:
    if _URL.match(name) or not (parts := _parts(name)[dropped:]):
        return None
    if not dropped and (base / name).is_file():
        return base / name
    place = base / "/".join([""] * (name.startswith("/") and not dropped) + parts)
    if place.is_file():
        return place
    stem = posixpath.splitext(place.path)[0] if is_audio(name) else place.path
    return Place(place.tree, stem).with_audio_suffix()


def _parts(name: str) -> list[str]:
    """A list that was made on Windows has backslashes."""
    return [part for part in re.split(r"[/\\]", name) if part]


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1]


def _why_missing(name: str) -> str:
    if _URL.match(name):
        return "the URLs in a list are not fetched"
    if re.search(r"\.ark:\d+$", name):
        return "audio inside a Kaldi archive is not read"
    return "no such file (--audio says where its path starts)" if name else "no file is named"
