"""The table of formats, and the corpora that a list of inputs holds."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from typing import Any

from s2s.corpora import monolingual
from s2s.corpora.aligned import read_aligned
from s2s.corpora.artifacts import read_artifact
from s2s.corpora.jsonl import read_jsonl
from s2s.corpora.languages import UNKNOWN, language_named, show
from s2s.corpora.pairing import Pairing, check_order, pair_files
from s2s.corpora.rows import Reading, Row
from s2s.corpora.sgml import read_sgml
from s2s.corpora.tables import read_csv, read_tsv
from s2s.corpora.tmx import read_tmx
from s2s.corpora.wmt_xml import read_wmt_xml
from s2s.errors import S2SError, unknown_name
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile


@dataclass(frozen=True)
class Format:
    read: Callable[..., Iterator[Row]]
    """Takes one file, or a source and a target file, and then a `Reading`."""
    suffixes: tuple[str, ...] = ()
    paired: bool = False
    has_columns: bool = False


FORMATS = {
    "text": Format(read_aligned, paired=True),
    "tsv": Format(read_tsv, (".tsv", ".tab"), has_columns=True),
    "csv": Format(read_csv, (".csv",), has_columns=True),
    "jsonl": Format(read_jsonl, (".jsonl", ".ndjson", ".json"), has_columns=True),
    "tmx": Format(read_tmx, (".tmx",)),
    "sgml": Format(read_sgml, (".sgm", ".sgml"), paired=True),
    "wmt-xml": Format(read_wmt_xml, (".xml",)),
}


@dataclass(frozen=True)
class Readers:
    """What one task's corpora can be."""

    formats: Mapping[str, Format]
    artifact: Format
    """Its reader takes the artifact, a split and a `Reading`."""


READERS = {
    "translate": Readers(FORMATS, Format(read_artifact)),
    "lm": Readers(
        {
            "text": Format(monolingual.read_lines),
            "tsv": replace(FORMATS["tsv"], read=monolingual.read_tsv),
            "csv": replace(FORMATS["csv"], read=monolingual.read_csv),
            "jsonl": replace(FORMATS["jsonl"], read=monolingual.read_jsonl),
        },
        Format(monolingual.read_artifact, has_columns=True),
    ),
}

_CONTAINERS = (".zip", ".tar", ".tgz", ".7z", ".zst", ".xlsx", ".xls", ".ods", ".parquet")


@dataclass(frozen=True)
class Corpus:
    split: str
    name: str
    """Unique in its dataset, since its rows' ids start with it."""
    format: str
    inputs: tuple[InputFile | Artifact, ...]
    reading: Reading
    read: Callable[[Reading], Iterator[Row]]

    @property
    def files(self) -> list[str]:
        return [item.name if isinstance(item, InputFile) else str(item) for item in self.inputs]

    @property
    def options(self) -> dict[str, Any]:
        """All that decides its rows, beside its inputs' content and the command's options."""
        langs = [show(direction) for direction in self.reading.directions]
        return {"split": self.split, "name": self.name, "format": self.format, "langs": langs}


def find_corpora(
    task: str,
    inputs: Mapping[str, Sequence[InputFile | Artifact]],
    format: str | None,
    reading: Reading,
) -> list[Corpus]:
    """The corpora in each split's inputs: first those that take one path, then the pairs."""
    known = READERS[task].formats
    if format is not None and format not in {*FORMATS, *known}:
        raise unknown_name("format", format, known)
    files = [item for items in inputs.values() for item in items if isinstance(item, InputFile)]
    formats = _formats_of(files, format)
    corpora: list[Corpus] = []
    pairings: list[Pairing] = []
    for split, items in inputs.items():
        to_pair: dict[str, list[InputFile]] = {}
        for item in items:
            if isinstance(item, Artifact):
                corpora.append(_artifact_corpus(task, item, split, reading))
            elif (name := formats[item]) not in known:
                raise S2SError(
                    f"{item.name}: {name} holds translations; run `s2s prepare translate` on it, "
                    "and give that dataset"
                )
            elif known[name].paired:
                to_pair.setdefault(name, []).append(item)
            else:
                read = partial(known[name].read, item)
                corpora.append(Corpus(split, item.plain_name.stem, name, (item,), reading, read))
        for name, unpaired in to_pair.items():
            for pairing in pair_files(unpaired, reading.directions):
                pairings.append(pairing)
                corpora.append(_paired_corpus(split, name, pairing, reading))
    check_order(pairings)
    used = [known.get(corpus.format, READERS[task].artifact) for corpus in corpora]
    if reading.columns and not any(it.has_columns for it in used):
        raise S2SError("--columns is for tables and JSONL, and no input is one; see --format")
    return list(told_apart(corpora))


def _artifact_corpus(task: str, artifact: Artifact, split: str, reading: Reading) -> Corpus:
    kind, read = artifact.manifest.kind, partial(READERS[task].artifact.read, artifact, split)
    return Corpus(split, f"{kind}.{split}", kind, (artifact,), reading, read)


def storable(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which a shard cannot."""
    return os.fsencode(name).decode(errors="replace")


def claim_name(name: str, taken: set[str]) -> str:
    """`name`, or if that is taken, the first that is free of `name#2`, `name#3` and so on."""
    numbered = (f"{name.partition('#')[0]}#{number}" for number in count(2))
    free = next(candidate for candidate in chain([name], numbered) if candidate not in taken)
    taken.add(free)
    return free


def _formats_of(files: Sequence[InputFile], chosen: str | None) -> dict[InputFile, str]:
    """`chosen` covers every file, except that `valid.en` beside a table is still plain text."""
    formats = {file: _format_by_suffix(file) for file in files}
    if chosen is None:
        return formats
    suffixes = {file: file.plain_name.suffix[1:] for file in files}
    others = [file for file, it in suffixes.items() if "-" in it or not language_named(it)]
    return formats | dict.fromkeys(files if FORMATS[chosen].paired else others or files, chosen)


def _format_by_suffix(file: InputFile) -> str:
    suffix = file.plain_name.suffix
    if suffix.lower() in _CONTAINERS:
        raise S2SError(
            f"{file.name}: s2s does not read {suffix} files; unpack it or save it as CSV"
        )
    return next((name for name, it in FORMATS.items() if suffix.lower() in it.suffixes), "text")


def _paired_corpus(split: str, format: str, pairing: Pairing, reading: Reading) -> Corpus:
    name, files = pairing.stem or split, (pairing.source, pairing.target)
    if pairing.direction != UNKNOWN:
        reading = replace(reading, directions=(pairing.direction,))
        name = f"{name.removesuffix(f'.{show(pairing.direction)}')}.{show(pairing.direction)}"
    return Corpus(split, name, format, files, reading, partial(FORMATS[format].read, *files))


def told_apart(corpora: Sequence[Corpus]) -> Iterator[Corpus]:
    """Each with its own name and its own notes."""
    taken: set[str] = set()
    for corpus in corpora:
        name = storable(corpus.name).replace("#", "_")
        yield replace(corpus, name=claim_name(name, taken), reading=corpus.reading.afresh())
