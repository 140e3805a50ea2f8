"""TSV, which has no quoting, and CSV, which has; with a header or without."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

from s2s.corpora.columns import Layout, find_layout, sides_named
from s2s.corpora.languages import language_named
from s2s.corpora.names import direction_in
from s2s.corpora.rows import Reading, Row
from s2s.errors import S2SError
from s2s.store.inputs import InputFile
from s2s.store.lines import MAX_LINE_CHARACTERS

HEAD_LINES = 100
"""The header and the separator are found from this many lines."""

Record = tuple[int, list[str]]
"""A line number, and the cells of the record that starts there."""

TITLE_LINES = 5
# The csv module would end a record at a lone CR. No decoded text holds a surrogate.
_CR = "\ud800"


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = True
    padded: bool = False
    """Whether spaces round a cell are layout and not text."""

    def records(self, lines: Iterable[str], name: str) -> Iterator[Record]:
        """Those that are not blank."""
        split = self._unquote(lines, name) if self.quoted else self._split(lines)
        for number, cells in split:
            if any(map(str.strip, cells)):
                yield number, [cell.strip() for cell in cells] if self.padded else cells

    def sample(self, head: Sequence[str]) -> list[Record]:
        records: list[Record] = []
        with suppress(S2SError):  # It may be the wrong dialect, or `head` may end inside quotes.
            records.extend(self.records(head, ""))
        return records

    def _split(self, lines: Iterable[str]) -> Iterator[Record]:
        return enumerate((line.split(self.separator) for line in lines), 1)

    def _unquote(self, lines: Iterable[str], name: str) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        reader = csv.reader(
            (line.replace("\r", _CR) + "\n" for line in lines),
            delimiter=self.separator,
            skipinitialspace=self.padded,
            strict=True,
        )
        start = 1
        try:
            for cells in reader:
                yield start, [cell.replace(_CR, "\r") for cell in cells]
                start = reader.line_num + 1
        except csv.Error as error:
            raise S2SError(
                f"{name}:{start}: a quoted cell does not end properly ({error}); "
                'in CSV, a " inside quotes is written ""'
            ) from error


TSV = Dialect("\t", quoted=False)
CSVS = [Dialect(separator) for separator in ",;\t|"]


@dataclass(frozen=True)
class Table:
    """What a file's first lines show it to be."""

    dialect: Dialect
    layout: Layout
    start: int = 0
    """The line of the header, if there is one."""
    header: Sequence[str] = ()

    @classmethod
    def under(
        cls,
        dialect: Dialect,
        sample: list[Record],
        header: Record,
        layout: Layout,
        reading: Reading,
    ) -> "Table":
        number, names = header
        padded = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        if titles := sum(line < number for line, _ in sample):
            reading.note("title rows skipped above the header", titles)
        names = [name.strip() for name in names] if padded else names
        return cls(replace(dialect, padded=padded), layout, number, names)


def read_tsv(file: InputFile, reading: Reading) -> Iterator[Row]:
    return read_table(file, reading, partial(_find_pairs, [TSV]))


def read_csv(file: InputFile, reading: Reading) -> Iterator[Row]:
    return read_table(file, reading, partial(_find_pairs, CSVS))


def read_table(
    file: InputFile, reading: Reading, find: Callable[[InputFile, Sequence[str], Reading], Table]
) -> Iterator[Row]:
    """`find` is shown the file's first lines."""
    lines = file.lines(reading.encoding)
    head = list(islice(lines, HEAD_LINES))
    if not any(line.strip() for line in head) and len(head) < HEAD_LINES:
        return
    table = find(file, head, reading)
    dialect, layout = table.dialect, table.layout
    needed, width = max(layout.texts) + 1, layout.width
    for number, cells in dialect.records(chain(head, lines), file.name):
        # Files joined by `cat` repeat the header.
        if number <= table.start or cells[:width] == table.header:
            continue
        if len(cells) != width:
            if len(cells) < needed or any(map(str.strip, cells[width:])):
                raise _ragged(f"{file.name}:{number}", len(cells), width, dialect)
            if not dialect.quoted and cells[-1][:1] == '"' and cells[-1].count('"') % 2:
                reading.note(
                    "short rows that end inside a quote, kept as text "
                    "(if the cell goes on in the next line, give --format csv)"
                )
            cells += [""] * (width - len(cells))
        if not dialect.quoted and any(map(_looks_quoted, cells)):
            reading.note("rows with CSV quoting kept as text (--format csv would undo it)")
        yield from layout.rows(cells, reading)


def _find_pairs(
    dialects: Sequence[Dialect], file: InputFile, head: Sequence[str], reading: Reading
) -> Table:
    """A header settles the dialect; a table that has none is in one of `dialects`."""
    samples = {dialect: dialect.sample(head) for dialect in [*dialects, *CSVS]}
    if table := _find_header(file, samples, reading, reading.columns):
        if _could_be_words(table.header):
            reading.remark(
                f"line {table.start} ({shown(table.header)}) is taken as a header of languages; "
                "if it is a pair, give --columns source target"
            )
        return table
    _refuse_another_header(file, samples, reading)
    dialect, first = without_header(file, {it: samples[it] for it in dialects}, reading)
    return Table(dialect, _unnamed_layout(file, first, reading))


def filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return max(place for place, cell in enumerate(cells, 1) if cell.strip())


def possible_headers(
    records: Iterable[Record], unmistakable: Callable[[Sequence[str]], bool] = lambda _: False
) -> Iterator[Record]:
    """The records, less their empty ends, above which there is at most a title.

    A title is narrower, or else short and above a header that could be nothing else.
    """
    widest = 0
    for number, cells in records:
        width = filled(cells)
        if width > widest or (number <= TITLE_LINES and unmistakable(cells)):
            widest = max(width, widest)
            yield number, cells[:width]


def _find_header(
    file: InputFile, samples: dict[Dialect, list[Record]], reading: Reading, chosen: Sequence[str]
) -> Table | None:
    """The first of the possible headers that names the columns."""
    direction = direction_in(file.plain_name, reading.directions)
    by_number = "".join(chosen).isdecimal()
    for dialect, records in samples.items():
        for number, names in possible_headers(records, lambda cells: sides_named(cells) == 2):
            layout = find_layout(names, chosen, reading, f"{file.name}:{number}", direction)
            if layout and (not by_number or _names_columns(names, reading)):
                return Table.under(dialect, records, (number, names), layout, reading)
    return None


def _could_be_words(header: Sequence[str]) -> bool:
    """`it` and `es` name two languages, and are also the first pair of a word list."""
    return len(header) == 2 and all(len(name) <= 3 and language_named(name) for name in header)


def _refuse_another_header(
    file: InputFile, samples: dict[Dialect, list[Record]], reading: Reading
) -> None:
    """Names in `--columns` cannot stand for a missing header if the table plainly has one."""
    if all(map(str.isdecimal, reading.columns)):
        return
    table = _find_header(file, samples, reading.afresh(), ())
    if table and not (_could_be_words(table.header) and sides_named(reading.columns) == 2):
        raise _no_columns(file, (table.start, list(table.header)), reading)


def _names_columns(cells: Sequence[str], reading: Reading) -> bool:
    try:
        return find_layout(cells, (), reading.afresh(), "") is not None
    except S2SError:  # An ambiguous header is a header still.
        return True


def without_header(
    file: InputFile, samples: dict[Dialect, list[Record]], reading: Reading
) -> tuple[Dialect, Record]:
    """The likeliest dialect, and the first record."""

    def fitness(dialect: Dialect) -> tuple[int, int]:
        """The most rows of one width; then the fewest cuts before a space, as in "Yes, sir"."""
        rows = [cells for _, cells in samples[dialect]]
        even = sum(1 < len(cells) == len(rows[0]) for cells in rows)
        return even, -sum(cell.startswith(" ") for cells in rows for cell in cells[1:])

    dialect = max(samples, key=fitness)
    if not samples[dialect]:  # Reading it says why.
        next(dialect.records(file.lines(reading.encoding), file.name), None)
        raise S2SError(f"{file.name}: no table starts in its first {HEAD_LINES} lines")
    return dialect, samples[dialect][0]


def _unnamed_layout(file: InputFile, first: Record, reading: Reading) -> Layout:
    number, cells = first
    where, chosen = f"{file.name}:{number}", reading.columns
    direction = direction_in(file.plain_name, reading.directions)
    width = max(2, filled(cells))
    layout = None
    if "".join(chosen).isdecimal():
        layout = find_layout([""] * len(cells), chosen, reading, where, direction)
    elif len(chosen) == len(cells):  # They stand for the header that it lacks.
        layout = find_layout(chosen, (), reading, where)
    elif not chosen and width == 2 <= len(cells) and not sides_named(cells):
        layout = find_layout(["source", "target"], (), reading, where, direction)
    if layout is None:
        raise _no_columns(file, first, reading)
    reading.remark(f"no header found, so line {number} is a pair: {shown(cells[:width])}")
    return layout


def _looks_quoted(cell: str) -> bool:
    return cell[:1] == '"' == cell[-1] and '""' in cell and '"' not in cell[1:-1].replace('""', "")


def shown(cells: Sequence[str]) -> str:
    short = [repr(cell if len(cell) <= 24 else f"{cell[:21]}...") for cell in cells[:6]]
    return ", ".join(short + ["..."] * (len(cells) > 6))


def _no_columns(file: InputFile, first: Record, reading: Reading) -> S2SError:
    number, cells = first
    if any("\r" in cell for cell in cells):
        remedy = "lines must end with LF or CRLF, not CR alone"
    elif len(cells) == 1:
        remedy = "there is only one column, so check the separator and --format"
    else:
        remedy = "name the source and the target with --columns, by header or by number from 1"
    wanted = f"columns {' and '.join(reading.columns)}" if reading.columns else "source and target"
    return S2SError(f"{file.name}:{number}: found no {wanted} among {shown(cells)}; {remedy}")


def _ragged(where: str, count: int, width: int, dialect: Dialect) -> S2SError:
    if dialect.quoted:
        remedy = f"a cell that holds {dialect.separator!r} or a line break must be in quotes"
    else:
        remedy = "a TSV cell cannot hold a tab or a line break (if it is quoted, give --format csv)"
    return S2SError(f"{where}: {count} cell{'s' * (count != 1)}, not {width}; {remedy}")
