"""Tables and JSONL of recordings: NeMo, Common Voice, DeepSpeech, LJ Speech, and any other."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from s2s.corpora import jsonl, tables
from s2s.corpora.headers import find_header
from s2s.corpora.rows import Reading, Row
from s2s.corpora.speech.columns import REFERENCE, AudioLayout, find_layout, utterance_in
from s2s.corpora.speech.listing import (
    FILE,
    Cut,
    Listing,
    Request,
    Utterance,
    plain_name,
    split_named,
)
from s2s.corpora.speech.locating import locate
from s2s.corpora.speech.stores import Place, is_audio
from s2s.corpora.tables import Dialect, Table
from s2s.errors import S2SError
from s2s.schema import LABEL
from s2s.store.inputs import InputFile

PIPES = Dialect("|", quoted=False)
FOR_TEXT = "for text, give --input text"

_UNCHECKED = ("invalidated.tsv", "other.tsv")
"""Common Voice's clips that listeners turned down, or have not judged."""

Reader = Callable[[Request, InputFile], Iterator[Row]]


class NoColumns(S2SError):
    """It is a table of something else."""


def read_jsonl(request: Request, file: InputFile) -> Iterator[Row]:
    def find(fields: Sequence[str], where: str) -> AudioLayout:
        if layout := find_layout(request.schema, fields, request.reading.columns, where):
            return layout
        raise _no_columns(where, fields, request)

    return jsonl.read_objects(file, request.reading, find)


def read_table(dialects: Sequence[Dialect], request: Request, file: InputFile) -> Iterator[Row]:
    return tables.read_table(file, request.reading, partial(_find_table, dialects, request))


def read_any(request: Request, file: InputFile) -> Iterator[Row]:
    """By its suffix, or else by its first character."""
    suffix = file.plain_name.suffix.lower()
    if suffix not in _READERS:
        first = next(filter(None, map(str.strip, file.lines(request.reading.encoding))), "")
        if not first.startswith("{"):
            return read_table([tables.TSV, *tables.CSVS], request, file)
    return _READERS.get(suffix, read_jsonl)(request, file)


def read_csv(request: Request, file: InputFile) -> Iterator[Row]:
    return read_table(tables.CSVS, request, file)


def read_tsv(request: Request, file: InputFile) -> Iterator[Row]:
    return read_table([tables.TSV], request, file)


_READERS: dict[str, Reader] = {".csv": read_csv, ".tsv": read_tsv, ".tab": read_tsv}
_READERS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), read_jsonl)


def listing(reader: Reader, place: Place, split: str | None = None) -> Listing:
    return Listing(place.text().plain_name.stem, place, partial(_read, reader, place), split)


def among(names: Sequence[str]) -> Iterator[str]:
    """Those of tables, except any that goes with one recording."""
    recordings = {posixpath.splitext(name)[0] for name in names if is_audio(name)}
    for name in names:
        plain = plain_name(name)
        if plain.suffix.lower() in _READERS and str(plain.with_suffix("")) not in recordings:
            yield name


def find(reader: Reader, root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    """Those that have a column of audio and one of references."""
    for name in among(names):
        place, plain = root / name, plain_name(name)
        if plain.name in _UNCHECKED and (place.parent / "validated.tsv").is_file():
            continue
        rows: Any = reader(request.afresh(), place.text())
        try:
            with closing(rows):
                if any(REFERENCE in row for row in islice(rows, 1)):
                    yield listing(reader, place, split_named(name))
        except S2SError as error:
            expected = split_named(plain.name) or plain.stem in ("metadata", "manifest")
            if expected and not isinstance(error, NoColumns) and plain.suffix != ".json":
                raise


def _read(reader: Reader, place: Place, request: Request) -> Iterable[Utterance]:
    utterances = list(map(utterance_in, reader(request, place.text())))
    if any(it.cut.start for it in utterances):
        request.reading.remark("its times are taken as seconds from the start of each file")
    _note_doubts(utterances, request.reading)
    locate(utterances, place.parent, request)
    return utterances


def _note_doubts(utterances: Sequence[Utterance], reading: Reading) -> None:
    """Both are signs of times in columns whose names are not known."""
    fit = [it for it in utterances if not it.fault]
    endless = [it.file for it in fit if it.cut.start and it.cut.end is None]
    reading.note_names("segments with no end or duration, taken to the end of the file", endless)
    said: dict[tuple[str, Cut], str | None] = {}
    shared = [
        it.file for it in fit if said.setdefault((it.file, it.cut), it.reference) != it.reference
    ]
    reading.note_names(
        "rows that differ from another on the same audio; "
        "for segments, name the columns start and end, in seconds",
        shared,
    )


def _find_table(
    dialects: Sequence[Dialect],
    request: Request,
    file: InputFile,
    head: Sequence[str],
    reading: Reading,
) -> Table:
    if table := find_header(dialects, file, head, reading, partial(find_layout, request.schema)):
        return table
    piped = PIPES.sample(head)
    if is_piped := bool(piped) and all(len(cells) > 1 for _, cells in piped):
        dialect, (number, cells) = PIPES, piped[0]  # LJ Speech's quotes are text.
    else:
        samples = {dialect: dialect.sample(head) for dialect in dialects}
        dialect, (number, cells) = tables.without_header(file, samples, reading)
    where, width = f"{file.name}:{number}", tables.filled(cells)
    chosen: Sequence[str] = reading.columns
    audio = [place for place, cell in enumerate(cells, 1) if is_audio(cell.strip())]
    if not chosen and is_piped and width <= 3 and audio in ([], [1]):
        chosen = ["1", str(_last_text(piped) + 1)]
    elif not chosen and len(audio) == 1 and width <= 2:
        chosen = [str(audio[0]), str(3 - audio[0])][:width]
    layout = find_layout(request.schema, [""] * len(cells), chosen, where)
    if layout is None:
        raise _no_columns(where, cells, request)
    parts = [cells[layout.places[part]] for part in (FILE, REFERENCE) if part in layout.places]
    reading.remark(f"no header found, so line {number} is a row: {tables.shown(parts)}")
    return Table(dialect, layout)


def _last_text(records: Sequence[tables.Record]) -> int:
    """LJ Speech ends with its normalised text. Other lists end with a speaker, which is short."""
    columns = zip(*(cells[1:] for _, cells in records), strict=False)
    sizes = [len("".join(column)) for column in columns]
    return max(place for place, size in enumerate(sizes, 1) if 2 * size >= max(sizes))


def _no_columns(where: str, names: Sequence[str], request: Request) -> NoColumns:
    reference = request.schema.reference
    wanted = " and ".join(request.reading.columns) or "audio column"
    return NoColumns(
        f"{where}: found no {wanted} among {tables.shown(names)}; name the audio and the "
        f"{reference} with --columns, by header or by number from 1"
        + f"\n{FOR_TEXT}"
        * (reference == LABEL)
    )
