"""Drawing on a dataset's corpora in stated shares.

An epoch has as many rows as the dataset. Each corpus goes on from where the epoch before left it,
so none of its rows comes again until all have come.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from s2s.errors import S2SError, unknown_name
from s2s.schema import AUDIO, CORPUS

Epochs = Callable[[int], pa.Table]
"""The rows of each epoch."""

# A corpus is taken in blocks, in a random order, so that a part of it is a fair sample.
BLOCKS = 256
# A small corpus of text that is wanted many times is copied up to this many rows.
SMALLEST_CYCLE = 20_000


def mixed(table: pa.Table, columns: list[str], weights: Mapping[str, float], seed: int) -> Epochs:
    """Only slices of the table are taken, so its rows stay mapped."""
    if not weights:
        return lambda _: table.select(columns)
    corpora = _corpora(table, columns)
    for name in weights.keys() - corpora.keys():
        raise unknown_name("corpus", name, corpora)
    if missing := sorted(corpora.keys() - weights.keys()):
        raise S2SError(f"every corpus needs a weight; add --set mix.{missing[0]}=WEIGHT")
    if not (total := sum(weights.values())):
        raise S2SError("every corpus has the weight 0")
    cycles, counts, random = {}, {}, np.random.default_rng([seed, 3])
    for name, rows in sorted(corpora.items()):
        if weights[name]:
            counts[name] = max(round(len(table) * weights[name] / total), 1)
            cycles[name] = _cycle(rows, counts[name], random)

    def rows_of(epoch: int) -> pa.Table:
        return pa.concat_tables(
            part for name, count in counts.items() for part in _round(cycles[name], epoch, count)
        )

    return rows_of


def _corpora(table: pa.Table, columns: list[str]) -> dict[str, pa.Table]:
    parts = defaultdict(list)
    for chunk in table.to_batches():
        rows, names = chunk.select(columns), chunk[CORPUS].unique()
        for name in names:
            own = rows if len(names) == 1 else rows.filter(pc.equal(chunk[CORPUS], name))
            parts[name.as_py()].append(own)
    return {name: pa.Table.from_batches(batches) for name, batches in parts.items()}


def _cycle(rows: pa.Table, wanted: int, random: np.random.Generator) -> pa.Table:
    size = -(-len(rows) // BLOCKS)
    starts = random.permutation(range(0, len(rows), size))
    cycle = pa.concat_tables(rows.slice(start, size) for start in starts)
    if len(rows) > SMALLEST_CYCLE or AUDIO in rows.schema.names:
        return cycle
    copies = -(-min(wanted, SMALLEST_CYCLE) // len(rows))
    return cycle.take(np.tile(np.arange(len(rows)), copies)).combine_chunks()


def _round(cycle: pa.Table, epoch: int, count: int) -> Iterator[pa.Table]:
    start = epoch * count % len(cycle)
    while count:
        yield (part := cycle.slice(start, count))
        start, count = 0, count - len(part)
