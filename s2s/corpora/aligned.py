"""Two plain files, where each line of one translates the same line of the other."""

from collections.abc import Iterator
from itertools import zip_longest

from s2s.corpora.languages import UNKNOWN
from s2s.corpora.rows import Reading, Row, note_lone_returns, pair_row
from s2s.errors import S2SError
from s2s.store.inputs import InputFile, explain_line_counts


def read_aligned(source: InputFile, target: InputFile, reading: Reading) -> Iterator[Row]:
    direction = reading.directions[0] if reading.directions else UNKNOWN
    pairs = zip_longest(source.lines(reading.encoding), target.lines(reading.encoding))
    count, last = 0, ""
    for first, second in pairs:
        if first is None or second is None:
            longer = count + 1 + sum(1 for _ in pairs)
            counts = (count, longer) if first is None else (longer, count)
            cause = explain_line_counts([source, target], reading.encoding)
            raise S2SError(
                f"{source.name} has {counts[0]} lines but {target.name} has {counts[1]}; "
                + (cause or "each line of one must translate the same line of the other")
            )
        count, last = count + 1, first
        yield pair_row(first, second, direction)
    note_lone_returns(count, last, reading)
