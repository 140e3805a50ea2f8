"""Rounding a float32 matrix to small integers, in the layouts that `integers.py` multiplies.

Each vector (a row or a column) is cut into blocks of BLOCK values, and each block has its own
scale. So the error is relative to the block, and does not depend on any other vector.

Two or four values, 16 places apart, share an int32 word, as the multiplying instructions want.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba import int64, prange, uint64

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.vectors import (
    LANES,
    ROUNDER,
    Vector,
    bits_of,
    floats,
    largest,
    load,
    load_whole,
    maximum,
    store,
    total,
)

BLOCK = 512
# Keeps the scale of zeros above zero.
SMALLEST_SQUARED_SCALE = 1e-37


class Rounding(NamedTuple):
    """A block's scale is the finest that keeps within both bounds."""

    peak: int | None
    """The bound on each value, for bytes. An int16 needs none but `length`."""
    run: int
    length: int
    """The bound on the Euclidean length of each `run` of values. By Cauchy-Schwarz, it bounds
    the run's dot products too, which is what keeps their integer sums from overflowing."""
    zero: int = 0
    """What is added to each value."""

    def arguments(self) -> tuple[np.float32 | None, tuple[int, np.float32, np.float32]]:
        """For a kernel, which is compiled apart for bytes and for int16 by the first one's type."""
        by_peak = np.float32(self.peak**-2) if self.peak else None
        return by_peak, (self.run, np.float32(self.length**-2), np.float32(ROUNDER + self.zero))


class Layout(NamedTuple):
    words: np.ndarray
    scales: np.ndarray
    """[block, vector]: what undoes the scaling. It is not finite if a value was not."""


def rows(matrix: np.ndarray, rounding: Rounding) -> Layout:
    """words[i, k] is word k of row i."""
    layout = _empty(matrix, rounding, together=1)
    _round_rows(matrix, *layout, *rounding.arguments())
    return layout


def row_panels(matrix: np.ndarray, rounding: Rounding) -> Layout:
    """words[i // 16, 16 * k + i % 16] is word k of row i."""
    plain, panels = rows(matrix, rounding), _empty(matrix, rounding, together=LANES).words
    _interleave(plain.words, panels)
    return Layout(panels, plain.scales)


def column_panels(matrix: np.ndarray, rounding: Rounding) -> Layout:
    """words[j // 16, 16 * k + j % 16] is word k of column j."""
    layout = _empty(matrix.T, rounding, together=LANES)
    # Long rows read fastest, so there are only as many stripes as keep the threads level.
    threads = torch.get_num_threads()
    stripes = threads // math.gcd(threads, len(layout.scales))
    _round_columns(matrix, *layout, np.zeros_like(layout.scales), stripes, *rounding.arguments())
    return layout


def _empty(matrix: np.ndarray, rounding: Rounding, together: int) -> Layout:
    count, depth = matrix.shape
    words = math.ceil(depth / ((4 if rounding.peak else 2) * LANES)) * LANES
    # torch aligns to cache lines, and NumPy does not.
    aligned = torch.empty(math.ceil(count / together), words * together, dtype=torch.int32)
    scales = np.zeros((math.ceil(depth / BLOCK), count + -count % LANES), np.float32)
    return Layout(aligned.numpy(), scales)


@inlined
def _load_padded(matrix: Array, row: int, column: int) -> Vector:
    return load(matrix, row, column) if row < len(matrix) else floats(0)


@inlined
def _needed(peaks: Vector, by_peak: Array, for_length: Vector) -> Vector:
    """The squared scale that keeps within both bounds."""
    if by_peak is None:
        return for_length
    return maximum(peaks * by_peak, for_length)


@inlined
def _pack(
    matrix: Array,
    row: int,
    column: int,
    down: int,
    across: int,
    factor: Vector,
    by_peak: Array,
    rounding: Array,
) -> Vector:
    """Words of the values at (row, column) and at each step of (down, across) from there."""
    rounder = rounding[2]
    a = bits_of(_load_padded(matrix, row, column) * factor + rounder)
    b = bits_of(_load_padded(matrix, row + down, column + across) * factor + rounder)
    if by_peak is None:
        return (a & 0xFFFF) | (b << 16)
    c = bits_of(_load_padded(matrix, row + 2 * down, column + 2 * across) * factor + rounder)
    d = bits_of(_load_padded(matrix, row + 3 * down, column + 3 * across) * factor + rounder)
    return (a & 0xFF) | ((b & 0xFF) << 8) | ((c & 0xFF) << 16) | (d << 24)


@kernel
def _round_rows(
    matrix: Array, words: Array, scales: Array, by_peak: Array, rounding: Array
) -> None:
    for row in prange(len(matrix)):
        _round_row(matrix, int64(row), words, scales, by_peak, rounding)


@inlined
def _round_row(
    matrix: Array, row: int, words: Array, scales: Array, by_peak: Array, rounding: Array
) -> None:
    run, by_length, _ = rounding
    per_word = 2 if by_peak is None else 4
    word = 0
    for block in range(len(scales)):
        k, stop = block * BLOCK, min(block * BLOCK + BLOCK, matrix.shape[1])
        peaks = lengths = overall = floats(0)
        while k < stop:
            squares = floats(0)
            for j in range(k, min(k + run, stop), 2 * LANES):
                low, high = load(matrix, row, j), load(matrix, row, j + LANES)
                peaks = maximum(peaks, maximum(low * low, high * high))
                squares += low * low + high * high
            lengths = maximum(lengths, total(squares))
            overall += squares
            k += run
        needed = largest(_needed(peaks, by_peak, lengths * by_length))
        # Unlike a maximum, a sum passes on every NaN.
        scales[block, row] = np.sqrt(needed + total(overall * 0 + SMALLEST_SQUARED_SCALE))
        factor = floats(np.float32(1) / scales[block, row])
        while word * per_word < stop:
            store(
                words,
                row,
                word,
                _pack(matrix, row, word * per_word, 0, LANES, factor, by_peak, rounding),
            )
            word += LANES


@kernel
def _interleave(words: Array, panels: Array) -> None:
    for panel in prange(len(panels)):
        _interleave_panel(words, int64(panel), panels)


@routine
def _interleave_panel(words: Array, panel: int, panels: Array) -> None:
    for lane in range(LANES):
        row = uint64(min(panel * LANES + lane, len(words) - 1))
        for k in range(words.shape[1]):
            panels[panel, uint64(k * LANES + lane)] = words[row, uint64(k)]


@kernel
def _round_columns(
    matrix: Array,
    panels: Array,
    scales: Array,
    scratch: Array,
    stripes: int,
    by_peak: Array,
    rounding: Array,
) -> None:
    for task in prange(len(scales) * stripes):
        block, stripe = divmod(int64(task), stripes)
        first, last = len(panels) * stripe // stripes, len(panels) * (stripe + 1) // stripes
        _round_stripe(
            matrix, block, first * LANES, last * LANES, panels, scales, scratch, by_peak, rounding
        )


@routine
def _round_stripe(
    matrix: Array, block: int, first: int, last: int,
    panels: Array, scales: Array, scratch: Array, by_peak: Array, rounding: Array,
) -> None:  # fmt: skip
    """Both passes go along the rows: down a column, every load would miss the cache."""
    run, by_length, _ = rounding
    per_word = 2 if by_peak is None else 4
    start, stop = block * BLOCK, min(block * BLOCK + BLOCK, len(matrix))
    for row in range(start, stop, 8):
        carried = floats(1 if row % run else 0)  # Multiplying by 0 keeps a NaN for the next run.
        for j in range(first, last, LANES):
            squares, peaks = load_whole(scratch, block, j) * carried, floats(0)
            for i in range(8):
                values = _load_padded(matrix, row + i, j)
                peaks = maximum(peaks, values * values)
                squares += values * values
            store(scratch, block, j, squares)
            needed = _needed(peaks, by_peak, squares * by_length)
            store(scales, block, j, maximum(load_whole(scales, block, j), needed))
    for j in range(first, last):
        scales[block, j] = np.sqrt(scales[block, j] + np.float32(SMALLEST_SQUARED_SCALE))
        scratch[block, j] = 1 / scales[block, j]
    for group in range(start, stop, per_word * LANES):
        for lane in range(0, LANES, 4):
            place = (group // per_word + lane) * LANES
            for j in range(first, last, LANES):
                factor = load_whole(scratch, block, j)
                for i in range(4):
                    words = _pack(matrix, group + lane + i, j, LANES, 0, factor, by_peak, rounding)
                    store(panels, j >> 4, place + i * LANES, words)
