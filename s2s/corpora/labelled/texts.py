"""Texts with a label each: tables, JSONL, and lines that start with the label."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, islice

from s2s.corpora import jsonl, tables
from s2s.corpora.headers import find_header
from s2s.corpora.labelled.columns import LabelLayout, find_layout, labelled_row, names_columns
from s2s.corpora.rows import Reading, Row, note_lone_returns
from s2s.corpora.tables import Dialect, Record, Table
from s2s.errors import S2SError
from s2s.store.inputs import InputFile

SAMPLE_LINES = 2000
_FEW_WORDS = 20
"""More first words than this are likelier the starts of sentences than labels."""
_NAME_WORDS = 3
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")
_CHOOSE = "name them with --columns TEXT [TEXT2] LABEL, by header or by number from 1"


@dataclass(frozen=True)
class Expected:
    """What is known of a corpus's labels before it is read."""

    required: bool = True
    trained: set[str] = field(default_factory=set)
    """Those of the training corpora that have been read."""


def read_jsonl(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    def find(fields: Sequence[str], where: str) -> LabelLayout:
        # A row may lack its label, but the first shows what the file is.
        needed = expected.required and not found
        if not (layout := find_layout(fields, reading.columns, where, needed)):
            raise _no_columns(where, fields, reading)
        found.append(layout)
        return layout

    found: list[LabelLayout] = []
    return jsonl.read_objects(file, reading, find, refused=(list, dict))


def read_table(
    dialects: Sequence[Dialect], file: InputFile, expected: Expected, reading: Reading
) -> Iterator[Row]:
    return tables.read_table(file, reading, partial(_find_table, dialects, expected))


def read_fasttext(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    for number, line in _filled_lines(file, reading):
        if len(labels := set(_FASTTEXT.findall(line))) > 1:
            raise S2SError(f"{file.name}:{number}: has {len(labels)} labels; a text can have one")
        yield labelled_row("".join(labels), _FASTTEXT.sub("", line))


def read_label_first(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    reading.remark("each line's first word is its label; if not, give --format text")
    for _, line in _filled_lines(file, reading):
        yield labelled_row(*[*line.split(None, 1), ""][:2])


def read_text(file: InputFile, expected: Expected, reading: Reading) -> Iterator[Row]:
    return (labelled_row("", line) for _, line in _filled_lines(file, reading))


def detect(file: InputFile, expected: Expected, reading: Reading) -> str:
    """The format of a file whose name does not give it."""
    head = [line for _, line in islice(_filled_lines(file, reading.afresh()), SAMPLE_LINES)]
    if not head or head[0].lstrip().startswith('{"'):
        return "jsonl"
    if _most(head, map(_FASTTEXT.search, head)):
        return "fasttext"
    if table := _header(file, head[: tables.HEAD_LINES], [tables.TSV], expected, reading.afresh()):
        return "csv" if table.dialect.quoted else "tsv"
    if _most(head, ("\t" in line.strip() for line in head)):
        return "tsv"
    words = [line.split(None, 1) for line in head]
    if _most(head, (len(it) == 2 for it in words)) and _are_labels(
        [it[0] for it in words], expected.trained
    ):
        return "lines"
    if reading.columns or expected.required or _label_cell(head, expected):
        return "csv"
    return "text"


def _label_cell(head: Sequence[str], expected: Expected) -> bool:
    """Whether some way to cut the lines gives a column of the labels in training."""
    for dialect in tables.CSVS:
        rows = [cells for _, cells in dialect.sample(head)]
        ends = (len(it) > 1 and {it[0], it[-1]} & expected.trained for it in rows)
        if rows and _most(rows, ends):
            return True
    return False


def _most(items: Collection[object], holds: Iterator[object]) -> bool:
    return 2 * sum(map(bool, holds)) > len(items)


def _are_labels(values: Sequence[str], trained: Collection[str]) -> bool:
    if trained and _most(values, (value in trained for value in values)):
        return True
    distinct = set(values)
    if all(value.endswith((",", ";", "|")) for value in distinct):
        return False
    repeat = 2 * len(distinct) <= len(values)
    if all(value.lstrip("+-").isdecimal() for value in distinct):
        return repeat or all(len(value) < 3 for value in distinct)
    coded = _most(distinct, (not value.isalpha() for value in distinct))
    return not trained and repeat and (coded or len(distinct) <= _FEW_WORDS)


def _filled_lines(file: InputFile, reading: Reading) -> Iterator[tuple[int, str]]:
    number, line = 0, ""
    for number, line in enumerate(file.lines(reading.encoding), 1):
        if number == 1 and line.strip().count("\r") > 1:
            raise S2SError(f"{file.name}: lines must end with LF or CRLF, not CR alone")
        if line.strip():
            yield number, line
    note_lone_returns(number, line, reading)


def _header(
    file: InputFile,
    head: Sequence[str],
    dialects: Sequence[Dialect],
    expected: Expected,
    reading: Reading,
) -> Table | None:
    """One that names a label comes first, since a title such as `Review` names a text too."""

    def layout_of(
        with_label: bool, names: Sequence[str], chosen: Sequence[str], where: str
    ) -> LabelLayout | None:
        if not (with_label or chosen) and any(len(it.split()) > _NAME_WORDS for it in names):
            return None  # A sentence, which has a word such as `body` between commas.
        try:
            return find_layout(names, chosen, where, with_label)
        except S2SError:
            if chosen or not reading.columns:
                raise
            return LabelLayout((0,), None, {})  # A header still, and the user has chosen by number.

    for with_label in (True, False):
        find, sure = partial(layout_of, with_label), partial(names_columns, with_label=True)
        if table := find_header(dialects, file, head, reading, find, sure):
            if expected.required and not with_label:
                raise _no_columns(f"{file.name}:{table.start}", table.header, reading)
            return table
    return None


def _find_table(
    dialects: Sequence[Dialect],
    expected: Expected,
    file: InputFile,
    head: Sequence[str],
    reading: Reading,
) -> Table:
    if table := _header(file, head, dialects, expected, reading):
        return table
    samples = {dialect: _below_title(dialect.sample(head)) for dialect in dialects}
    dialect, (number, cells) = tables.without_header(file, samples, reading)
    records, where, chosen = samples[dialect], f"{file.name}:{number}", reading.columns
    if not chosen and tables.filled(cells) == 2:
        chosen = _text_and_label([row for _, row in records], expected.trained)
    layout = find_layout([""] * len(cells), chosen, where, expected.required) if chosen else None
    if layout is None:
        raise _no_columns(where, cells, reading, "; for lines, give --format lines or text")
    if layout.label is not None and _is_header(records, layout.label):
        reading.note(f"lines taken as a header ({tables.shown(cells)})")
        header = (number, cells[: layout.width])
        named = find_layout(cells, chosen, where, True) or layout
        return Table.under(dialect, dialect.sample(head), header, named, reading)
    if titles := sum(line < number for line, _ in dialect.sample(head)):
        reading.note("title rows skipped above the table", titles)
    shown = tables.shown([cells[place] for place in layout.texts])
    reading.remark(f"no header found, so line {number} is a row: {shown}")
    return Table(dialect, layout, number - 1)


def _below_title(records: list[Record]) -> list[Record]:
    def is_title(record: Record) -> bool:
        return record[0] <= tables.TITLE_LINES and tables.filled(record[1]) == 1

    rest = list(dropwhile(is_title, records))
    return rest if _most(records, (tables.filled(cells) > 1 for _, cells in rest)) else records


def _text_and_label(rows: Sequence[Sequence[str]], trained: Collection[str]) -> tuple[str, ...]:
    """Of two columns with no names, the label is the one that repeats, or else has no words."""
    columns = [[row[place].strip() for row in rows if len(row) > 1] for place in (0, 1)]
    short = [2 * len("".join(own)) < len("".join(rest)) for own, rest in (columns, columns[::-1])]
    labels = [
        _most(own, (value in trained for value in own))
        or (is_short and len(set(own)) < max(len(own), 3) and len(own) == len(rows))
        for own, is_short in zip(columns, short, strict=True)
    ]
    if not any(labels) and _most(rows, iter(columns[0])):
        labels = [_are_labels(own, ()) for own in columns]
    return () if labels[0] == labels[1] else ("2", "1") if labels[0] else ("1", "2")


def _is_header(records: Sequence[Record], label: int) -> bool:
    """Whether the first row's label is of another kind than those below it."""
    first, *rest = (cells[label].strip() for _, cells in records if len(cells) > label)
    if not rest or first in rest:
        return False
    numbers = [value.lstrip("+-").replace(".", "", 1).isdecimal() for value in (first, *rest)]
    return not numbers[0] and (all(numbers[1:]) or min(Counter(rest).values()) > 1)


def _no_columns(where: str, names: Sequence[str], reading: Reading, other: str = "") -> S2SError:
    if any("\r" in name for name in names):
        return S2SError(f"{where}: lines must end with LF or CRLF, not CR alone")
    wanted = f"columns {' '.join(reading.columns)}" if reading.columns else "text and label"
    return S2SError(f"{where}: found no {wanted} among {tables.shown(names)}; {_CHOOSE}{other}")
