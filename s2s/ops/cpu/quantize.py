"""Rounding a float32 matrix to 16-bit integers, in the layouts that `int16.py` multiplies.

Each vector (a row or a column) is cut into blocks of BLOCK values. A block is scaled to the
Euclidean length LENGTH and rounded, so that by Cauchy-Schwarz no dot product overflows int32. The
error is at most about 2e-4 of the block's length, an eighth of bfloat16's, and it does not depend
on any other vector.

Values i and i + 16 of each 32 share an int32, called a pair, as the multiplying instruction wants.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numba import int64, prange, uint64
from torch import Tensor

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.vectors import (
    LANES,
    ROUNDER,
    Vector,
    bits_of,
    floats,
    load,
    load_whole,
    store,
    total,
)

BLOCK = 512
LENGTH = 32767
GROUP = 2 * LANES


class Layout(NamedTuple):
    pairs: np.ndarray
    scales: np.ndarray
    """[block, vector]: what undoes the scaling."""

    @classmethod
    def empty(cls, matrix: np.ndarray, together: int) -> "Layout":
        """For the rows of `matrix`, with `together` of them in each row of pairs."""
        count, depth = matrix.shape
        shape = math.ceil(count / together), math.ceil(depth / GROUP) * LANES * together
        # Scales past the last vector are read, but what comes of them is never stored.
        scales = np.zeros((math.ceil(depth / BLOCK), count + -count % LANES), np.float32)
        return cls(torch.empty(shape, dtype=torch.int32).numpy(), scales)


class Quantized:
    """A matrix, rounded in whichever layouts its products turn out to need."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix.numpy(force=True)

    @cached_property
    def rows(self) -> Layout:
        """pairs[i, k] is pair k of row i."""
        layout = Layout.empty(self.matrix, together=1)
        _quantize_rows(self.matrix, *layout)
        return layout

    def keep_only_columns(self) -> None:
        """Round the columns while the matrix is still in the cache, and let go of the rest."""
        self.__dict__ = {"column_panels": self.column_panels}

    @cached_property
    def row_panels(self) -> Layout:
        """pairs[i // 16, 16 * k + i % 16] is pair k of row i."""
        panels = Layout.empty(self.matrix, together=LANES).pairs
        _interleave(self.rows.pairs, panels)
        return self.rows._replace(pairs=panels)

    @cached_property
    def column_panels(self) -> Layout:
        """pairs[j // 16, 16 * k + j % 16] is pair k of column j."""
        layout = Layout.empty(self.matrix.T, together=LANES)
        # Long rows read fastest, so there are only as many stripes as keep the threads level.
        threads = torch.get_num_threads()
        stripes = threads // math.gcd(threads, len(layout.scales))
        _quantize_columns(self.matrix, *layout, np.empty_like(layout.scales), stripes)
        return layout


@inlined
def _scale_for(squares: float) -> float:
    # The floor keeps the scale of zeros above zero. NaN and infinity pass into the product.
    return np.sqrt(squares + np.float32(1e-32)) * np.float32(1 / LENGTH)


@inlined
def _pair(low: Vector, high: Vector, factor: Vector) -> Vector:
    return (bits_of(low * factor + ROUNDER) & 0xFFFF) | (bits_of(high * factor + ROUNDER) << 16)


@kernel
def _quantize_rows(matrix: Array, pairs: Array, scales: Array) -> None:
    for row in prange(len(matrix)):
        _quantize_row(matrix, row, pairs, scales)


@inlined
def _quantize_row(matrix: Array, row: int, pairs: Array, scales: Array) -> None:
    for block in range(len(scales)):
        start, stop = block * BLOCK, min(block * BLOCK + BLOCK, matrix.shape[1])
        low_squares = high_squares = floats(0)
        for k in range(start, stop, GROUP):
            low, high = load(matrix, row, k), load(matrix, row, k + LANES)
            low_squares += low * low
            high_squares += high * high
        scales[block, row] = scale = _scale_for(total(low_squares + high_squares))
        factor = floats(np.float32(1) / scale)
        for k in range(start, stop, GROUP):
            rounded = _pair(load(matrix, row, k), load(matrix, row, k + LANES), factor)
            store(pairs, row, k >> 1, rounded)


@kernel
def _interleave(pairs: Array, panels: Array) -> None:
    for panel in prange(len(panels)):
        _interleave_panel(pairs, int64(panel), panels)


@routine
def _interleave_panel(pairs: Array, panel: int, panels: Array) -> None:
    for lane in range(LANES):
        row = uint64(min(panel * LANES + lane, len(pairs) - 1))
        for k in range(pairs.shape[1]):
            panels[panel, uint64(k * LANES + lane)] = pairs[row, uint64(k)]


@kernel
def _quantize_columns(
    matrix: Array, panels: Array, scales: Array, factors: Array, stripes: int
) -> None:
    for task in prange(len(scales) * stripes):
        block, stripe = divmod(int64(task), stripes)
        first, last = len(panels) * stripe // stripes, len(panels) * (stripe + 1) // stripes
        _quantize_stripe(matrix, block, first * LANES, last * LANES, panels, scales, factors)


@inlined
def _load_row(matrix: Array, row: int, column: int) -> Vector:
    return load(matrix, row, column) if row < len(matrix) else floats(0)


@routine
def _quantize_stripe(
    matrix: Array, block: int, first: int, last: int, panels: Array, scales: Array, factors: Array
) -> None:
    """Both passes go along the rows: down a column, every load would miss the cache."""
    start, stop = block * BLOCK, min(block * BLOCK + BLOCK, len(matrix))
    for row in range(start, stop, 4):
        for j in range(first, last, LANES):
            squares = load_whole(scales, block, j)
            for i in range(4):
                values = _load_row(matrix, row + i, j)
                squares += values * values
            store(scales, block, j, squares)
    for j in range(first, last):
        scales[block, j] = _scale_for(scales[block, j])
        factors[block, j] = 1 / scales[block, j]
    for group in range(start, stop, GROUP):
        for row in range(group, group + LANES, 4):
            place = (row - (group >> 1)) * LANES
            for j in range(first, last, LANES):
                factor = load_whole(factors, block, j)
                for i in range(4):
                    low, high = _load_row(matrix, row + i, j), _load_row(matrix, row + i + LANES, j)
                    store(panels, j >> 4, place + i * LANES, _pair(low, high, factor))
