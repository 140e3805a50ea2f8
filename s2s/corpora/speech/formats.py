"""The table of speech formats, the corpora that inputs hold, and the split that each goes to."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from s2s.audio.read import AudioFile, Unreadable
from s2s.corpora.formats import claim_name
from s2s.corpora.rows import Reading
from s2s.corpora.speech import folders, kaldi, lhotse, librispeech, sphinx, tables
from s2s.corpora.speech.archive import TAR_SUFFIXES
from s2s.corpora.speech.artifacts import read_artifact
from s2s.corpora.speech.inputs import Input, place_of
from s2s.corpora.speech.listing import Listing, Request, Utterance, split_named
from s2s.corpora.speech.stores import Disk, Place, is_audio, is_hidden
from s2s.corpora.speech.transcripts import files_for
from s2s.errors import S2SError, unknown_name
from s2s.schema import LABEL, SPLITS
from s2s.store.artifact import Artifact


@dataclass(frozen=True)
class Format:
    find: Callable[[Place, Sequence[str], Request], Iterable[Listing]]
    """Takes a folder and the paths of the files below it, or the name of one file in it."""
    table: tables.Reader | None = None
    """Reads any file that the user names, whatever it is called."""
    has_labels: bool = False
    has_paths: bool = True
    """Whether it names its audio by paths, which `--audio` may give a start."""


def _table(reader: tables.Reader) -> Format:
    return Format(partial(tables.find, reader), reader, has_labels=True)


DETECTED = {
    "kaldi": Format(kaldi.find),
    "sphinx": Format(sphinx.find),
    "librispeech": Format(librispeech.find, has_paths=False),
    "lhotse": Format(lhotse.find),
    "table": _table(tables.read_any),
    "folder": Format(folders.find, has_labels=True, has_paths=False),
}
"""The first that finds a corpus in an input is taken."""
FORMATS = DETECTED | {
    name: _table(reader)
    for reader, names in [
        (tables.read_csv, ("csv", "deepspeech", "openseq2seq", "ljspeech")),
        (tables.read_tsv, ("tsv", "common-voice")),
        (tables.read_jsonl, ("jsonl", "nemo")),
    ]
    for name in names
}
TABLES = [name for name, it in FORMATS.items() if it.table]


@dataclass(frozen=True)
class Corpus:
    split: str
    name: str
    format: str
    file: str
    reading: Reading
    utterances: list[Utterance]


def read_corpora(
    inputs: Mapping[str, Sequence[Input]], format: str | None, request: Request
) -> list[Corpus]:
    """An input that has its own splits gives `--train` those of them that are not given."""
    known = {k: v for k, v in FORMATS.items() if v.has_labels or request.schema.reference != LABEL}
    if format is not None and format not in known:
        raise unknown_name("format", format, known)
    tried = {format: known[format]} if format else {k: known[k] for k in DETECTED if k in known}
    given = [split for split, items in inputs.items() if items]
    corpora: list[Corpus] = []
    for split in given:
        loose: list[Place] = []
        seen: set[Place] = set()
        for item in _without_transcripts(inputs[split]):
            if isinstance(item, Artifact):
                kind, own = item.manifest.kind, request.afresh()
                rows = list(read_artifact(item, split, own))
                corpora.append(Corpus(split, f"{kind}.{split}", kind, str(item), own.reading, rows))
            elif _is_recording(place := place_of(item)):
                loose.append(place)
            else:
                name, listings = _find(place, tried, request)
                if name == "folder" and (files := _one_class(place, request)):
                    loose += files
                    continue
                listings = [it for it in listings if it.place not in seen]
                seen.update(it.place for it in listings)
                found = list(_read(place, name, listings, split, given, request))
                if split == "train" and len(inputs[split]) > 1:
                    _note_if_tested(place, found)
                corpora += found
        if loose:
            listing = folders.of_files(loose)
            corpora += _read(listing.place, "folder", [listing], split, given, request)
    if request.reading.columns and not any(it.format in TABLES for it in corpora):
        raise S2SError("--columns is for tables and JSONL, and no input is one; see --format")
    if request.audio and not any(
        it.format in known and known[it.format].has_paths for it in corpora
    ):
        raise S2SError("--audio says where the paths in a list start, and no input is such a list")
    corpora.sort(key=lambda corpus: SPLITS.index(corpus.split))
    taken: set[str] = set()
    return [
        replace(it, name=claim_name(as_text(it.name).replace("#", "_"), taken)) for it in corpora
    ]


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which a shard cannot."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def _without_transcripts(items: Sequence[Input]) -> list[Input]:
    """`talks/*` names each recording's transcript too."""
    recordings = (it for it in items if isinstance(it, Place) and is_audio(it.path))
    transcripts = {place for it in recordings for place in files_for(it)}
    return [it for it in items if not (isinstance(it, Place) and it in transcripts)]


def _note_if_tested(place: Place, corpora: Sequence[Corpus]) -> None:
    """`--train corpus/*` names the test set too."""
    if (named := split_named(place.name)) in ("valid", "test"):
        for it in (it for it in corpora if it.split == "train"):
            it.reading.note(f"rows used for training, though named as {named}", len(it.utterances))


def _is_recording(place: Place) -> bool:
    """A pipe has no suffix to go by."""
    if isinstance(place.tree, Disk) and place.path in place.tree.copies:
        with suppress(Unreadable), closing(AudioFile(place.tree.real(place.path))):
            return True
    return place.is_file() and is_audio(place.path)


def _find(place: Place, tried: Mapping[str, Format], request: Request) -> tuple[str, list[Listing]]:
    is_file = place.is_file()
    root, names = (place.parent, [place.name]) if is_file else (place, place.tree.walk(place.path))
    for name, format in tried.items():
        if is_file and format.table:
            return name, [tables.listing(format.table, place)]
        if listings := list(format.find(root, names, request)):
            return name, [replace(it, split=None) for it in listings] if is_file else listings
    if len(tried) == 1:
        raise S2SError(f"{place}: holds no {next(iter(tried))} corpus; leave out --format")
    hint = tables.FOR_TEXT if request.schema.reference == LABEL else "see docs/speech-data.md"
    if tars := [name for name in names if name.lower().endswith(TAR_SUFFIXES)]:
        hint = f"to read a tar, name it, as in {root / tars[0]}"
    raise S2SError(f"{place}: holds no audio, and no list of audio; {hint}")


def _one_class(folder: Place, request: Request) -> list[Place]:
    """The files of a folder that could be one of the classes in `--train yes no`."""
    if request.schema.reference != LABEL or not isinstance(folder.tree, Disk):
        return []
    with os.scandir(folder.path) as entries:
        if any(entry.is_dir() and not is_hidden(entry.name) for entry in entries):
            return []
    return [folder / name for name in folder.tree.walk(folder.path) if is_audio(name)]


def _read(
    place: Place,
    format: str,
    listings: Sequence[Listing],
    split: str,
    given: Collection[str],
    request: Request,
) -> Iterator[Corpus]:
    own = {it.split for it in listings}
    if own == {"test"} and split == "train" and not split_named(place.name):
        raise S2SError(
            f"{place}: holds only the test set {listings[0].place}; to train on that, name it"
        )
    targets = _targets(own, split, given, place)
    skipped = [it.name for it in listings if it.split not in targets]
    for listing in (it for it in listings if it.split in targets):
        own_request = request.afresh()
        reading, by_split = own_request.reading, defaultdict(list)
        for utterance in listing.read(own_request):
            if request.amend:
                request.amend(utterance)
            by_split[utterance.split].append(utterance)
        if not by_split:
            raise S2SError(f"{listing.place}: no {request.schema.unit}s found")
        if skipped:
            reading.remark(f"taken for {split}, and not {', '.join(skipped[:8])}")
            skipped = []
        within = _targets(by_split.keys(), targets[listing.split], given, listing.place)
        for other in [it for it in by_split if it not in within]:
            reading.remark(f"left out its {len(by_split[other]):,} {other or 'other'} rows")
        for part, target in within.items():
            name = f"{listing.name}.{part or target}" if len(by_split) > 1 else listing.name
            yield Corpus(target, name, format, str(listing.place), reading, by_split[part])
            reading = reading.afresh()


def _targets(
    own: Collection[str | None], split: str, given: Collection[str], place: Place
) -> dict[str | None, str]:
    """Where each of an input's `own` splits goes, when the input is given for `split`."""
    if len(own) <= 1:
        return dict.fromkeys(own, split)
    main = None if split == "train" and split not in own else split
    if main not in own:
        raise S2SError(
            f"{place}: has {' and '.join(sorted(filter(None, own)))} parts, and none for {split}; "
            "name the part that you mean"
        )
    others = [it for it in ("valid", "test") if it in own and it not in given and split == "train"]
    return {main: split} | {it: it for it in others}
