"""Audio with no list: a transcript beside each file, or a folder for each class."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from s2s.corpora.speech.listing import Cut, Listing, Request, Utterance, split_named
from s2s.corpora.speech.stores import Place, is_audio
from s2s.schema import LABEL

NOISE_FOLDER, SILENCE = "_background_noise_", "_silence_"
"""Speech Commands has long recordings of noise, whose seconds are usually made a class."""

_TRANSCRIPTS = (".normalized.txt", ".txt", ".TXT", ".lab")
_SPLIT_LISTS = {"validation_list.txt": "valid", "testing_list.txt": "test"}
_TIMIT_SPAN = re.compile(r"\A\d+ \d+ ")


def find(root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    if not (recordings := list(filter(is_audio, names))):
        return
    if request.schema.reference == LABEL:
        yield from _find_classes(root, recordings)
        return
    by_split = defaultdict(list)
    for name in recordings:
        by_split[split_named(posixpath.dirname(name))].append(name)
    for split, own in by_split.items():
        place, own = _narrowed(root, own)
        yield Listing(place.name, place, partial(_read_transcribed, place, own), split)


def of_files(files: Sequence[Place]) -> Listing:
    """Files that were named one by one. If they are in several folders, those are the classes."""
    folders = [file.parent.name for file in files]

    def read(request: Request) -> Iterator[Utterance]:
        labelled = len(set(folders)) > 1
        for file, folder in zip(files, folders, strict=True):
            if request.schema.reference == LABEL:
                yield _clip(file, f"{folder}/{file.name}", folder if labelled else None)
            else:
                yield Utterance(str(file), file, _transcript(file, request))

    above = posixpath.commonpath([os.path.relpath(file.parent.path) for file in files])
    place = files[0] if len(files) == 1 else Place(files[0].tree, above or ".")
    return Listing("audio", place, read)


def _narrowed(root: Place, names: Sequence[str]) -> tuple[Place, list[str]]:
    """The deepest folder that holds them all, and their names from there."""
    shared = posixpath.commonpath(list(map(posixpath.dirname, names)))
    return root / shared, [name.removeprefix(f"{shared}/") for name in names]


def _read_transcribed(root: Place, names: Sequence[str], request: Request) -> Iterator[Utterance]:
    return (Utterance(name, root / name, _transcript(root / name, request)) for name in names)


def _transcript(audio: Place, request: Request) -> str | None:
    stem = posixpath.splitext(audio.path)[0]
    for path in [*(stem + suffix for suffix in _TRANSCRIPTS), f"{audio.path}.txt"]:
        if (place := Place(audio.tree, path)).is_file():
            text = " ".join(" ".join(place.text().lines(request.reading.encoding)).split())
            is_timit = _TIMIT_SPAN.match(text) and any(
                audio.tree.is_file(stem + suffix) for suffix in (".PHN", ".phn")
            )
            return _TIMIT_SPAN.sub("", text) if is_timit else text
    return None


def _find_classes(root: Place, recordings: Sequence[str]) -> Iterator[Listing]:
    """CLASS/..., or SPLIT/CLASS/... A class may be called `train`, if its neighbours are not."""
    top, names = _narrowed(root, recordings)
    folders = defaultdict(list)
    for folder, _, rest in (name.partition("/") for name in names):
        folders[folder].append(rest)
    nested = all("/" in rest for own in folders.values() for rest in own)
    if not (all(map(split_named, folders)) or (nested and "train" in map(split_named, folders))):
        split = split_named(top.path.removeprefix(root.path))
        yield Listing(top.name, top, partial(_read_classes, top, names), split)
        return
    for folder, own in folders.items():
        read = partial(_read_classes, top / folder, own)
        yield Listing(folder, top / folder, read, split_named(folder))


def _read_classes(root: Place, names: Sequence[str], request: Request) -> Iterator[Utterance]:
    splits = {
        line: split
        for name, split in _SPLIT_LISTS.items()
        if (root / name).is_file()
        for _, line in request.lines(root / name)
    }
    by_stem = {posixpath.splitext(name)[0]: split for name, split in splits.items()}
    for name in names:
        label, slash, _ = name.partition("/")
        utterance = _clip(root / name, name, label if slash else None)
        if label == NOISE_FOLDER:
            request.reading.remark(
                f"each second of {NOISE_FOLDER} is a clip of the class {SILENCE}"
            )
        if splits:
            utterance.split = by_stem.get(posixpath.splitext(name)[0], "train")
        yield utterance


def _clip(audio: Place, name: str, label: str | None) -> Utterance:
    if label == NOISE_FOLDER:
        return Utterance(name, audio, SILENCE, cut=Cut(window=1.0))
    speaker, nohash, _ = posixpath.basename(name).partition("_nohash_")
    return Utterance(name, audio, label, speaker if nohash else "")
