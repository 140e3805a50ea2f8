"""N-gram matches for many rows at once: each n-gram becomes one integer, and these are sorted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from s2s.metrics.metric import Array


class Symbols(NamedTuple):
    """The words or characters of several texts, as small integers."""

    codes: Array
    """[symbols], text after text."""
    lengths: Array
    """[texts]"""


def words(texts: Sequence[Sequence[str]]) -> Symbols:
    codes: dict[str, int] = defaultdict(count().__next__)
    found = np.fromiter(map(codes.__getitem__, chain.from_iterable(texts)), np.int64)
    return Symbols(found, np.fromiter(map(len, texts), np.int64))


def characters(texts: Sequence[str]) -> Symbols:
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    ranks = np.cumsum(np.bincount(points) > 0) - 1
    return Symbols(ranks[points], np.fromiter(map(len, texts), np.int64))


def ngram_counts(symbols: Symbols, sides: int, orders: int) -> Iterator[tuple[Array, Array]]:
    """For each order: each distinct n-gram's row [grams], and its counts [sides, grams].

    The texts are every row of the first side, then every row of the second, and so on.
    """
    codes, lengths = symbols
    rows, base = len(lengths) // sides, int(codes.max(initial=0)) + 1
    side_of, row_of = (np.repeat(part, lengths) for part in divmod(np.arange(len(lengths)), rows))
    remaining = np.repeat(lengths.cumsum(), lengths) - np.arange(len(codes))
    side_bits, row_bits = (sides - 1).bit_length(), (rows - 1).bit_length()
    gram_bits = 63 - row_bits - side_bits
    frame = row_of << (gram_bits + side_bits) | side_of  # A key's bits: row, n-gram, side.
    grams, span = np.zeros_like(codes), 1
    for order in range(orders):
        if (span * base).bit_length() > gram_bits:
            distinct, grams = np.unique(grams, return_inverse=True)
            span = len(distinct)
        last = codes[order:]
        grams, span = grams[: len(last)] * base + last, span * base
        keys = (frame[: len(last)] | grams << side_bits)[remaining[: len(last)] > order]
        keys.sort()
        in_row = keys >> side_bits
        first = np.ones(len(keys), bool)
        first[1:] = in_row[1:] != in_row[:-1]
        rows_of_grams = in_row[first] >> gram_bits
        size = len(rows_of_grams)
        places = (keys & ((1 << side_bits) - 1)) * size + first.cumsum() - 1
        yield rows_of_grams, np.bincount(places, minlength=sides * size).reshape(sides, size)


def ngram_totals(symbols: Symbols, sides: int, orders: int) -> Array:
    """How many n-grams each text has, [sides, rows, orders]."""
    return np.maximum(symbols.lengths.reshape(sides, -1, 1) - np.arange(orders), 0)
