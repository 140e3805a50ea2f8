"""The header of a table whose columns are found by their names."""

from collections.abc import Callable, Sequence

from s2s.corpora import tables
from s2s.corpora.columns import Layout
from s2s.corpora.rows import Reading
from s2s.corpora.tables import Dialect, Table
from s2s.errors import S2SError
from s2s.store.inputs import InputFile


def find_header(
    dialects: Sequence[Dialect],
    file: InputFile,
    head: Sequence[str],
    reading: Reading,
    layout_of: Callable[[Sequence[str], Sequence[str], str], Layout | None],
    unmistakable: Callable[[Sequence[str]], bool] = lambda _: False,
) -> Table | None:
    """The first possible header that names the columns, cut so as to fit the rows below it.

    `layout_of` takes a header's names, the columns that the user chose, and where it is. An
    `unmistakable` header may have a title above it that is as wide as it is.
    """
    if len(head) == 1 and "\r" in head[0].strip():
        raise S2SError(f"{file.name}: lines must end with LF or CRLF, not CR alone")
    chosen = reading.columns
    by_number = "".join(chosen).isdecimal()
    samples = {dialect: dialect.sample(head) for dialect in [*dialects, *tables.CSVS]}
    headers = []
    for dialect, records in samples.items():
        first = records[: tables.TITLE_LINES + 1]
        for number, names in tables.possible_headers(first, unmistakable):
            if layout_of(names, () if by_number else chosen, f"{file.name}:{number}"):
                ragged = sum(tables.filled(row) > len(names) for _, row in records)
                headers.append(((number, -len(names), ragged), dialect, names))
                break
    if headers:
        (number, *_), dialect, names = min(headers, key=lambda header: header[0])
        if layout := layout_of(names, chosen, f"{file.name}:{number}"):
            return Table.under(dialect, samples[dialect], (number, names), layout, reading)
    return None
