"""The inner loops of a matrix product, over the layouts of `quantize.py`.

Within a block, sums of integers are exact. Blocks are summed in float32, in order, so a row's
result is the same whichever rows are beside it.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange

from s2s.ops.cpu.instructions import SHORT_SUMS, TILE, add_byte_products, gain, repeat, widen
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import (
    is_integral,
    load,
    load_whole,
    load_words,
    per_word,
    prefetch,
    store,
    store_words,
)
from s2s.ops.cpu.quantize import BLOCK, Layout
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    floats,
    from_bits,
    ints,
    maximum,
    multiply_add,
    to_floats,
)

STRIPE = 256  # Columns that are computed together: a block of them is half of a 512 kB L2 cache.
MIN_ROWS = 96  # Enough for a thread to repay its reading of every column.

# Tuples whose length is the number of rows in a tile.
_FULL, _FEW = (0,) * TILE, (0,) * 4
_AHEAD = 8  # Cache lines of a later panel that a tile asks for.
# Words whose products with bytes are summed from one start.
_RUN = LANES if SHORT_SUMS else BLOCK // 4


Span = tuple[int, int]
"""(start, stop)."""


class Panels(NamedTuple):
    """A product's right side."""

    words: np.ndarray
    scales: np.ndarray
    starts: np.ndarray
    """For bytes: where each run's sums start, to cancel the 128 added to the left side."""

    @classmethod
    def of(cls, layout: Layout) -> "Panels":
        count, size = layout.words.shape
        runs = -(-size // (4 * LANES * _RUN)) if layout.words.dtype == np.int8 else 0
        starts = np.empty((count, runs * LANES), np.int32)
        if runs:
            _find_starts(layout.words, starts)
        return cls(*layout, starts)


@kernel
def _find_starts(panels: Array, starts: Array) -> None:
    words = panels.shape[1] // (4 * LANES)
    for panel in prange(len(panels)):
        for first in range(0, words, _RUN):
            start = start_of(panels, panel, first, min(first + _RUN, words))
            store_words(starts, panel, first // _RUN * LANES, start)


@inlined
def start_of(panels: Array, panel: int, first: int, stop: int) -> Vector:
    """What cancels the left side's 128 in the sums over these words."""
    sums = ints(0)
    for k in range(first, stop):
        sums = add_byte_products(sums, 0x80808080, load_words(panels, panel, k * LANES))
    negated = ints(0) - sums
    return (negated & 0xFFFF) | ((ints(0) - (sums >> 16)) << 16) if SHORT_SUMS else negated


@inlined
def share(rows: int, columns: int, unit: int, thread: int, threads: int) -> tuple[Span, Span]:
    """One thread's rows and columns.

    It takes a run of rows, which are then in its cache for the next operation; or, with too few
    rows for that, a run of columns in multiples of `unit`.
    """
    if rows >= MIN_ROWS * threads:
        return part_of(rows, TILE, thread, threads), (0, columns)
    return (0, rows), part_of(columns, unit, thread, threads)


@inlined
def part_of(count: int, unit: int, thread: int, threads: int) -> Span:
    units = (count + unit - 1) // unit
    return units * thread // threads * unit, min(units * (thread + 1) // threads * unit, count)


@routine
def multiply_tile(
    left: Array, left_scales: Array, step: int, row: int, right: Array, first: int, block: int,
    out: Array, added: Array, bias: Array, floor: float,
) -> None:  # fmt: skip
    """Set `out` to `max(floor, added + bias + product)`, for one block's part of a product.

    It has up to TILE rows from `row`, and columns from `first`. `added` is like `out`, and `bias`
    is one whole row; either may have no rows. `right` is `Panels`, and `step` is as in `gain`.
    """
    operands = left, left_scales, step, right, first, block, bias, floor
    if len(out) > len(_FEW):
        _multiply_rows(_FULL, operands, row, out, added)
    else:
        _multiply_rows(_FEW, operands, row, out, added)


@inlined
def _multiply_rows(shape: Array, operands: Array, row: int, out: Array, added: Array) -> None:
    left, left_scales, step, right, first, block, bias, floor = operands
    panels, right_scales, starts = right
    words, last = BLOCK // per_word(panels), row + len(out) - 1
    start = block * words
    stop = min(start + words, panels.shape[1] // (LANES * per_word(panels)))
    for column in range(0, out.shape[1], LANES):
        panel = (first + column) >> 4
        for i in range(len(shape)):  # Or the stores below would hold up the next panel's.
            prefetch(out, i, column)
            prefetch(added, i, column)
        # The tiles of a stripe take turns to fetch the next one. Only bytes leave room for both.
        turn = start + ((row // TILE * _AHEAD) & (words - 1))
        for k in range(_AHEAD if per_word(panels) == 4 else 0):
            prefetch(panels, panel + STRIPE // LANES, (turn + k) * LANES * per_word(panels))
        sums = _sums(shape, left, row, last, step, panels, starts, panel, start, stop)
        scale = load_whole(right_scales, block, panel * LANES)
        shift = load(bias, 0, panel * LANES) if len(bias) else floats(0)
        for i in range(len(shape)):
            if i < len(out):
                values = shift + load(added, i, column) if len(added) else shift
                if is_integral(panels):
                    both = scale * left_scales[block, row + i]
                    values = multiply_add(to_floats(sums[i]), both, values)
                else:
                    values = multiply_add(from_bits(sums[i]), 1.0, values)
                store(out, i, column, maximum(floor, values))


@inlined
def _sums(
    shape: Array, left: Array, row: int, last: int, step: int, panels: Array, starts: Array,
    panel: int, start: int, stop: int,
) -> tuple[Vector, ...]:  # fmt: skip
    sums = repeat(ints(0), shape)
    if per_word(panels) == 4 and SHORT_SUMS:
        for first in range(start, stop, _RUN):
            short = repeat(load_words(starts, panel, first), shape)
            for k in range(first, first + _RUN):
                _read_ahead(shape, panels, panel, k)
                short = gain(short, left, row, last, step, k, load_words(panels, panel, k * LANES))
            sums = widen(sums, short)
        return sums
    if per_word(panels) == 4:
        sums = repeat(load_words(starts, panel, start // _RUN * LANES), shape)
    # With 16 registers, unrolling would put a sum in memory. A 1 that LLVM cannot see stops it.
    k = start
    while k < stop:
        _read_ahead(shape, panels, panel, k)
        sums = gain(sums, left, row, last, step, k, load_words(panels, panel, k * LANES))
        k += min(len(panels), 1) if TILE < 12 else 1
    return sums


@inlined
def _read_ahead(shape: Array, panels: Array, panel: int, k: int) -> None:
    """With few rows, the time goes on waiting for the weights."""
    if len(shape) < TILE:
        prefetch(panels, panel, (k + 32) * LANES * per_word(panels))


@kernel
def multiply(
    left: Array, left_scales: Array, step: int, right: Array, out: Array, add: bool, threads: int
) -> None:
    panels, scales, starts = right
    for thread in prange(threads):
        fields = panels, scales, starts
        multiply_share(left, left_scales, step, fields, out, add, int64(thread), threads)


@routine
def multiply_share(
    left: Array, left_scales: Array, step: int, right: Array, out: Array, add: bool,
    thread: int, threads: int,
) -> None:  # fmt: skip
    rows, columns = share(len(out), out.shape[1], LANES, thread, threads)
    for block in range(len(left_scales)):
        for column in range(columns[0], columns[1], STRIPE):
            for row in range(rows[0], rows[1], TILE):
                part = out[row : row + TILE, column : min(column + STRIPE, columns[1])]
                added = part if add or block else part[:0]
                multiply_tile(
                    left,
                    left_scales,
                    step,
                    row,
                    right,
                    column,
                    block,
                    part,
                    added,
                    part[:0],
                    -np.inf,
                )
