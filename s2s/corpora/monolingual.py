"""Corpora of one text a row: plain lines, or one column of a table or of an artifact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

from s2s.corpora import jsonl, tables
from s2s.corpora.artifacts import stored_rows
from s2s.corpora.columns import column_key, first_of, metadata_places, place_of, repeated
from s2s.corpora.headers import find_header
from s2s.corpora.languages import closest, language_named
from s2s.corpora.rows import Reading, Row, note_lone_returns
from s2s.corpora.tables import Dialect, Record, Table
from s2s.errors import S2SError
from s2s.schema import OUTPUT, TEXT, schema_for
from s2s.store.artifact import Artifact
from s2s.store.inputs import InputFile

_NAMES = (TEXT, "sentence", "content", "body", "document")
"""What the column may be called; the first that is present is taken."""


@dataclass(frozen=True)
class TextLayout:
    texts: tuple[int]
    metadata: dict[str, int]

    @property
    def width(self) -> int:
        return max([*self.texts, *self.metadata.values()]) + 1

    def rows(self, cells: Sequence[str], reading: Reading) -> list[Row]:
        metadata = {name: cells[place] for name, place in self.metadata.items()}
        return [{TEXT: cells[self.texts[0]]} | metadata]


def read_lines(file: InputFile, reading: Reading) -> Iterator[Row]:
    """Blank lines part paragraphs, so they are rows, except for empty ones that end the file."""
    count, empty, line = 0, 0, ""
    for line in file.lines(reading.encoding):
        count += 1
        if line:
            yield from repeat({TEXT: ""}, empty)
            yield {TEXT: line}
        empty = 0 if line else empty + 1
    note_lone_returns(count, line, reading)


def read_jsonl(file: InputFile, reading: Reading) -> Iterator[Row]:
    def find(fields: Sequence[str], where: str) -> TextLayout:
        if layout := _layout(fields, reading.columns, where):
            return layout
        raise _no_column(where, fields, reading)

    return jsonl.read_objects(file, reading, find)


def read_tsv(file: InputFile, reading: Reading) -> Iterator[Row]:
    return tables.read_table(file, reading, partial(_find_table, [tables.TSV]))


def read_csv(file: InputFile, reading: Reading) -> Iterator[Row]:
    return tables.read_table(file, reading, partial(_find_table, tables.CSVS))


def read_artifact(artifact: Artifact, split: str, reading: Reading) -> Iterator[Row]:
    """What a model wrote, or else the references; `--columns` names another column or language."""
    schema = schema_for(artifact.manifest)
    asked = column_key(reading.columns[0]) if reading.columns else None
    for row in stored_rows(artifact, split):
        written = OUTPUT if OUTPUT in row else schema.reference
        texts = {name: row.pop(name) for name in (*schema.texts, OUTPUT) if name in row}
        sides = zip(schema.languages, (schema.input, written), strict=False)
        by_language = {row.pop(language): side for language, side in sides}
        if asked is None and schema.continuous:  # An output goes on from its prompt.
            yield {TEXT: "".join(texts.values())} | row
        elif asked is None:
            reading.remark(f"its `{written}` is the text; --columns names another column")
            yield {TEXT: texts[written]} | row
        elif asked in texts:
            yield {TEXT: texts[asked]} | row
        elif not (language := language_named(reading.columns[0])):
            raise _no_column(str(artifact), list(texts), reading)
        elif found := closest(language, by_language):
            yield {TEXT: texts[by_language[found]]} | row
        else:
            reading.note(f"rows skipped for having no side in {language}")


def _layout(names: Sequence[str], chosen: Sequence[str], where: str) -> TextLayout | None:
    keys = [column_key(name) for name in names]
    place = place_of(chosen[0], keys) if chosen else first_of(_NAMES, keys)
    if place is None:
        return None
    if keys.count(keys[place]) > 1 and not "".join(chosen).isdecimal():
        raise repeated(names[place], where, "1")
    return TextLayout((place,), metadata_places(keys, {place}, own=(TEXT,)))


def _find_table(
    dialects: Sequence[Dialect], file: InputFile, head: Sequence[str], reading: Reading
) -> Table:
    if table := find_header(dialects, file, head, reading, _layout):
        return table
    samples = {dialect: dialect.sample(head) for dialect in dialects}
    dialect, first = tables.without_header(file, samples, reading)
    return _headerless(dialect, first, f"{file.name}:{first[0]}", reading)


def _headerless(dialect: Dialect, first: Record, where: str, reading: Reading) -> Table:
    number, cells = first
    if not (layout := _layout([""] * len(cells), reading.columns, where)):
        raise _no_column(where, cells, reading, ", or give --format text for plain lines")
    reading.remark(f"no header found, so line {number} is a row: {tables.shown(cells)}")
    return Table(dialect, layout)


def _no_column(where: str, names: Sequence[str], reading: Reading, other: str = "") -> S2SError:
    return S2SError(
        f"{where}: found no {reading.columns[0] if reading.columns else TEXT} among "
        f"{tables.shown(names)}; name the text's column with --columns{other}"
    )
