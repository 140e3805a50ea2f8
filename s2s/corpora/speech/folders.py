"""Audio with no list: a transcript for each file, or a folder for each class."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from s2s.corpora.speech import tables
from s2s.corpora.speech.listing import Cut, Listing, Request, Utterance, split_named
from s2s.corpora.speech.stores import Place, audio_rank, is_audio
from s2s.corpora.speech.transcripts import AUDIO_FOLDER, transcribed
from s2s.schema import LABEL

NOISE_FOLDER, SILENCE = "_background_noise_", "_silence_"
"""Speech Commands has long recordings of noise, whose seconds are usually made a class."""

_SPLIT_LISTS = {"validation_list.txt": "valid", "testing_list.txt": "test"}


def find(root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    if not (recordings := list(filter(is_audio, names))):
        return
    if request.schema.reference == LABEL:
        yield from _find_classes(root, recordings, list(tables.among(names)))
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

    def read(request: Request) -> list[Utterance]:
        labelled = len(set(folders)) > 1
        utterances = [
            _clip(file, f"{folder}/{file.name}", folder if labelled else None)
            if request.schema.reference == LABEL
            else transcribed(str(file), file, request)
            for file, folder in zip(files, folders, strict=True)
        ]
        return _one_of_each(utterances, request)

    above = posixpath.commonpath([os.path.relpath(file.parent.path) for file in files])
    place = files[0] if len(files) == 1 else Place(files[0].tree, above or ".")
    return Listing("audio", place, read)


def _narrowed(root: Place, names: Sequence[str]) -> tuple[Place, list[str]]:
    """The deepest folder that holds them all, and their names from there."""
    shared = posixpath.commonpath(list(map(posixpath.dirname, names)))
    return root / shared, [name.removeprefix(f"{shared}/") for name in names]


def _read_transcribed(root: Place, names: Sequence[str], request: Request) -> list[Utterance]:
    return _one_of_each([transcribed(name, root / name, request) for name in names], request)


def _one_of_each(utterances: Sequence[Utterance], request: Request) -> list[Utterance]:
    """x.mp3 beside x.wav is the same recording, and could be held out while its twin trains."""
    twins = defaultdict(list)
    for it in utterances:
        if it.audio and is_audio(it.file) and (it.reference is not None or request.amend):
            twins[it.audio[0], posixpath.splitext(it.audio[1])[0]].append(it.file)
    spare = {name for own in twins.values() for name in sorted(set(own), key=audio_rank)[1:]}
    request.reading.note_names("files left out as copies in another format", sorted(spare))
    return [it for it in utterances if it.file not in spare]


def _find_classes(
    root: Place, recordings: Sequence[str], unread: Sequence[str]
) -> Iterator[Listing]:
    """CLASS/..., or SPLIT/CLASS/... A class may be called `train`, if its neighbours are not."""
    top, names = _narrowed(root, recordings)
    folders = defaultdict(list)
    for folder, _, rest in (name.partition("/") for name in names):
        folders[folder].append(rest)
    nested = all("/" in rest for own in folders.values() for rest in own)
    if not (all(map(split_named, folders)) or (nested and "train" in map(split_named, folders))):
        split = split_named(top.path.removeprefix(root.path))
        yield Listing(top.name, top, partial(_read_classes, top, names, unread), split)
        return
    for folder, own in folders.items():
        place, first = top / folder, own[0].partition("/")[0]
        if AUDIO_FOLDER.fullmatch(first) and all(name.startswith(f"{first}/") for name in own):
            place, own = place / first, [name.partition("/")[2] for name in own]
        read = partial(_read_classes, place, own, unread)
        yield Listing(folder, top / folder, read, split_named(folder))


def _read_classes(
    root: Place, names: Sequence[str], unread: Sequence[str], request: Request
) -> list[Utterance]:
    """`unread` are tables in which no columns were found."""
    request.reading.note_names("tables not read for labels; see --columns", unread)
    folders = [root, root.parent] if AUDIO_FOLDER.fullmatch(root.name) else [root]
    splits = {
        line: split
        for folder in folders
        for name, split in _SPLIT_LISTS.items()
        if (folder / name).is_file()
        for _, line in request.lines(folder / name)
    }
    utterances = []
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
        utterances.append(utterance)
    return _one_of_each(utterances, request)


def _clip(audio: Place, name: str, label: str | None) -> Utterance:
    if label == NOISE_FOLDER:
        return Utterance(name, audio, SILENCE, cut=Cut(window=1.0))
    speaker, nohash, _ = posixpath.basename(name).partition("_nohash_")
    return Utterance(name, audio, label, speaker if nohash else "")
