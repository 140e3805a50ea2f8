"""Rounding a float32 matrix to a precision, in the layouts that `tiles.py` multiplies.

For integers, each vector (a row or a column) is cut into blocks of BLOCK values, and each block has
its own scale. So the error is relative to the block, and does not depend on any other vector.

One, two or four values, 16 places apart, share a word of four bytes, as the multiplying
instructions want. A layout's type is that of its values.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba import int64, prange, uint64

from s2s.ops.cpu.instructions import SHORT_SUMS
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import (
    is_integral,
    load,
    load_whole,
    per_word,
    store,
    store_words,
)
from s2s.ops.cpu.vectors import (
    LANES,
    ROUNDER,
    Vector,
    bits_of,
    floats,
    largest,
    maximum,
    total,
)
from s2s.ops.pages import Arena

BLOCK = 512
# Keeps the scale of zeros above zero.
SMALLEST_SQUARED_SCALE = 1e-37


class Rounding(NamedTuple):
    """For integers, a block's scale is the finest that keeps within both bounds."""

    dtype: type
    peak: float = math.inf
    """The bound on each value. An int16 needs none but `length`."""
    run: int = BLOCK
    length: float = math.inf
    """The bound on the Euclidean length of each `run` of values. By Cauchy-Schwarz, it bounds
    the run's dot products too, which is what keeps their integer sums from overflowing."""
    zero: int = 0
    """What is added to each value."""

    def for_kernel(self) -> np.ndarray:
        return np.array([self.run, self.peak**-2, self.length**-2, ROUNDER + self.zero], np.float32)


# The instructions for bytes want one side unsigned. Without VNNI, runs of 32 are summed in int16,
# so the lengths, with rounding, multiply to under 2**15; and 255 * 2 * the other peak must fit too.
_BYTES = (
    (Rounding(np.int8, 127, 32, 253, zero=128), Rounding(np.int8, 63, 32, 125))
    if SHORT_SUMS
    else (Rounding(np.int8, 127, zero=128), Rounding(np.int8, 127))
)
ROUNDINGS = {
    "fp32": (Rounding(np.float32), Rounding(np.float32)),
    "bf16": (Rounding(np.uint16), Rounding(np.uint16)),
    "int16": (Rounding(np.int16, length=32767), Rounding(np.int16, length=32767)),
    "int8": _BYTES,
}
"""For each precision, that of a product's left side and that of its right."""


class Layout(NamedTuple):
    words: np.ndarray
    scales: np.ndarray
    """[block, vector]: what undoes the scaling. It is not finite if an integer's value was not."""


def rows(matrix: np.ndarray, rounding: Rounding) -> Layout:
    """Word k of row i is word k of words[i]."""
    layout = empty_layout(matrix.shape, rounding, together=1)
    _round_rows(matrix, *layout, rounding.for_kernel())
    return layout


def row_panels(matrix: np.ndarray, rounding: Rounding, arena: Arena | None = None) -> Layout:
    """Word k of row i is word 16 * k + i % 16 of words[i // 16]."""
    layout = empty_layout(matrix.shape, rounding, LANES, arena)
    scratch = empty_layout((torch.get_num_threads(), matrix.shape[1]), rounding, together=1).words
    _round_row_panels(
        matrix,
        *layout,
        layout.words.view(np.int32),
        scratch,
        scratch.view(np.int32),
        rounding.for_kernel(),
    )
    return layout


def column_panels(matrix: np.ndarray, rounding: Rounding) -> Layout:
    """Word k of column j is word 16 * k + j % 16 of words[j // 16]. For integers alone."""
    layout = empty_layout(matrix.T.shape, rounding, together=LANES)
    # Long rows read fastest, so there are only as many stripes as keep the threads level.
    threads = torch.get_num_threads()
    stripes = threads // math.gcd(threads, len(layout.scales))
    _round_columns(matrix, *layout, np.zeros_like(layout.scales), stripes, rounding.for_kernel())
    return layout


def empty_layout(
    shape: tuple[int, ...], rounding: Rounding, together: int, arena: Arena | None = None
) -> Layout:
    count, depth = shape
    words = math.ceil(depth * np.dtype(rounding.dtype).itemsize / (4 * LANES)) * LANES
    lines = math.ceil(count / together)
    size = 4 * lines * words * together
    # torch aligns to cache lines, and NumPy does not.
    space = arena.take(size) if arena else torch.empty(size, dtype=torch.uint8).numpy()
    scales = np.zeros((math.ceil(depth / BLOCK), count + -count % LANES), np.float32)
    return Layout(space.reshape(lines, 4 * words * together).view(rounding.dtype), scales)


@inlined
def _load_padded(matrix: Array, row: int, column: int) -> Vector:
    return load(matrix, row, column) if row < len(matrix) else floats(0)


@inlined
def squared_scale(words: Array, peaks: Vector, lengths: Vector, rounding: Array) -> Vector:
    """The squared scale that keeps within both bounds."""
    if per_word(words) == 2:
        return lengths * rounding[2]
    return maximum(peaks * rounding[1], lengths * rounding[2])


@inlined
def _pack(
    words: Array,
    matrix: Array,
    row: int,
    column: int,
    down: int,
    across: int,
    factor: Vector,
    rounder: float,
) -> Vector:
    """Words of the values at (row, column) and at each step of (down, across) from there."""
    first = second = third = fourth = _load_padded(matrix, row, column)
    if per_word(words) > 1:
        second = _load_padded(matrix, row + down, column + across)
    if per_word(words) > 2:
        third = _load_padded(matrix, row + 2 * down, column + 2 * across)
        fourth = _load_padded(matrix, row + 3 * down, column + 3 * across)
    return joined(words, (first, second, third, fourth), factor, rounder)


@inlined
def joined(words: Array, values: tuple[Vector, ...], factor: Vector, rounder: float) -> Vector:
    """Words of as many of four vectors as they hold."""
    if per_word(words) == 1:
        return bits_of(values[0])
    if not is_integral(words):
        return ((bits_of(values[0]) + 0x8000) >> 16) | ((bits_of(values[1]) + 0x8000) & 0xFFFF0000)
    a, b = bits_of(values[0] * factor + rounder), bits_of(values[1] * factor + rounder)
    if per_word(words) == 2:
        return (a & 0xFFFF) | (b << 16)
    c, d = bits_of(values[2] * factor + rounder), bits_of(values[3] * factor + rounder)
    return (a & 0xFF) | ((b & 0xFF) << 8) | ((c & 0xFF) << 16) | (d << 24)


@kernel
def _round_rows(matrix: Array, words: Array, scales: Array, rounding: Array) -> None:
    for row in prange(len(matrix)):
        round_row(matrix, int64(row), words, int64(row), scales, int64(row), rounding)


@routine
def round_row(
    matrix: Array,
    row: int,
    words: Array,
    words_row: int,
    scales: Array,
    vector: int,
    rounding: Array,
) -> None:
    run, rounder, word = int64(rounding[0]), rounding[3], 0
    for block in range((matrix.shape[1] + BLOCK - 1) // BLOCK):
        k, stop, scale = block * BLOCK, min(block * BLOCK + BLOCK, matrix.shape[1]), np.float32(1)
        if is_integral(words):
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
            needed = largest(squared_scale(words, peaks, lengths, rounding))
            # Unlike a maximum, a sum passes on every NaN.
            scale = np.sqrt(needed + total(overall * 0 + SMALLEST_SQUARED_SCALE))
        scales[block, vector], factor = scale, floats(np.float32(1) / scale)
        while word * per_word(words) < stop:
            packed = _pack(words, matrix, row, word * per_word(words), 0, LANES, factor, rounder)
            store_words(words, words_row, word, packed)
            word += LANES


@kernel
def _round_row_panels(
    matrix: Array,
    panels: Array,
    scales: Array,
    panel_words: Array,
    scratch: Array,
    scratch_words: Array,
    rounding: Array,
) -> None:
    threads = len(scratch)
    for thread in prange(threads):
        for panel in range(len(panels) * thread // threads, len(panels) * (thread + 1) // threads):
            for lane in range(LANES):
                vector = int64(panel * LANES + lane)
                row = min(vector, len(matrix) - 1)
                round_row(matrix, row, scratch, int64(thread), scales, vector, rounding)
                for k in range(scratch_words.shape[1]):
                    panel_words[panel, uint64(k * LANES + lane)] = scratch_words[thread, uint64(k)]


@kernel
def _round_columns(
    matrix: Array,
    panels: Array,
    scales: Array,
    scratch: Array,
    stripes: int,
    rounding: Array,
) -> None:
    for task in prange(len(scales) * stripes):
        block, stripe = divmod(int64(task), stripes)
        first, last = len(panels) * stripe // stripes, len(panels) * (stripe + 1) // stripes
        _round_stripe(matrix, block, first * LANES, last * LANES, panels, scales, scratch, rounding)


@routine
def _round_stripe(
    matrix: Array, block: int, first: int, last: int,
    panels: Array, scales: Array, scratch: Array, rounding: Array,
) -> None:  # fmt: skip
    """Both passes go along the rows: down a column, every load would miss the cache."""
    run, rounder, together = int64(rounding[0]), rounding[3], per_word(panels)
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
            needed = squared_scale(panels, peaks, squares, rounding)
            store(scales, block, j, maximum(load_whole(scales, block, j), needed))
    for j in range(first, last):
        scales[block, j] = np.sqrt(scales[block, j] + np.float32(SMALLEST_SQUARED_SCALE))
        scratch[block, j] = 1 / scales[block, j]
    for group in range(start, stop, together * LANES):
        for lane in range(0, LANES, 4):
            place = (group // together + lane) * LANES
            for j in range(first, last, LANES):
                factor = load_whole(scratch, block, j)
                for i in range(4):
                    words = _pack(panels, matrix, group + lane + i, j, LANES, 0, factor, rounder)
                    store_words(panels, j >> 4, place + i * LANES, words)
