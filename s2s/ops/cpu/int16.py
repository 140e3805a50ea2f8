"""Matrix products in 16-bit integers, which AVX2 multiplies at twice the rate of float32.

Each row of the left matrix and column of the right one is cut into blocks of BLOCK values. A
block is scaled to the Euclidean length 32767 and rounded, so that by Cauchy-Schwarz no sum of
products overflows int32. The rounding error is about 2e-4 of the block's length, an eighth of
bfloat16's. Blocks are summed in float32. A row's result does not depend on the other rows.

Values i and i + 16 of each 32 share an int32, which is how the instruction takes them.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numba import prange, uint64
from torch import Tensor

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.vectors import (
    LANES,
    ROUNDER,
    Vector,
    bits_of,
    floats,
    ints,
    load,
    load_one,
    load_whole,
    pair_products,
    store,
    to_floats,
    total,
)

BLOCK = 512
GROUP = 2 * LANES
TILE_ROWS = 6  # With 16 columns, the sums fill 12 of AVX2's 16 registers.
STRIPE_PANELS = 16  # 256 columns of one block: half of a 512 kB L2 cache.


class Quantized:
    """A float32 matrix, rounded in whichever layouts its products turn out to need.

    Each layout is (pairs, scales). `scales[b, i]` undoes the scaling of block b of vector i.
    """

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix

    @cached_property
    def rows(self) -> tuple[Tensor, Tensor]:
        """pairs[i, k]: pair k of row i."""
        count, depth = self.matrix.shape
        pairs = torch.empty(count, _pair_count(depth), dtype=torch.int32)
        scales = torch.empty(math.ceil(depth / BLOCK), count)
        _quantize_rows(self.matrix, pairs, scales)
        return pairs, scales

    @cached_property
    def row_panels(self) -> tuple[Tensor, Tensor]:
        """pairs[i // 16, 16 * k + i % 16]: pair k of row i."""
        pairs, scales = self.rows
        panels = torch.empty(
            math.ceil(len(pairs) / LANES), pairs.shape[1] * LANES, dtype=pairs.dtype
        )
        _interleave(pairs, panels)
        return panels, scales

    @cached_property
    def column_panels(self) -> tuple[Tensor, Tensor]:
        """pairs[j // 16, 16 * k + j % 16]: pair k of column j."""
        depth, count = self.matrix.shape
        panels = torch.empty(
            math.ceil(count / LANES), _pair_count(depth) * LANES, dtype=torch.int32
        )
        scales = torch.empty(math.ceil(depth / BLOCK), count)
        _quantize_columns(self.matrix, panels, scales, torch.empty_like(scales))
        return panels, scales


class Int16Products:
    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Quantized:
        return Quantized(matrix)

    def multiply(
        self,
        a: Quantized,
        b: Quantized,
        out: Tensor,
        flip_a: bool = False,
        flip_b: bool = False,
        add: bool = False,
    ) -> Tensor:
        left = a.column_panels if flip_a else a.rows
        right = b.row_panels if flip_b else b.column_panels
        _multiply(*left, LANES if flip_a else 1, *right, out, add, torch.get_num_threads())
        return out


def _pair_count(depth: int) -> int:
    return math.ceil(depth / GROUP) * LANES


@inlined
def _scale_for(squares: float) -> float:
    # The floor keeps the scale finite for zeros. NaN and infinity pass into the product.
    return np.sqrt(squares + np.float32(1e-32)) * np.float32(1 / 32767)


@inlined
def _round_pair(low: Vector, high: Vector, factor: Vector) -> Vector:
    return (bits_of(low * factor + ROUNDER) & 0xFFFF) | (bits_of(high * factor + ROUNDER) << 16)


@kernel
def _quantize_rows(matrix: Array, pairs: Array, scales: Array) -> None:
    for row in prange(len(matrix)):
        _quantize_row(matrix, row, pairs, scales)


@routine
def _quantize_row(matrix: Array, row: int, pairs: Array, scales: Array) -> None:
    for block in range(len(scales)):
        start, stop = block * BLOCK, min(block * BLOCK + BLOCK, matrix.shape[1])
        low_squares = high_squares = floats(0)
        for k in range(start, stop, GROUP):
            low, high = load(matrix, row, k), load(matrix, row, k + LANES)
            low_squares += low * low
            high_squares += high * high
        scales[block, row] = scale = _scale_for(total(low_squares + high_squares))
        factor = floats(1 / scale)
        for k in range(start, stop, GROUP):
            low, high = load(matrix, row, k), load(matrix, row, k + LANES)
            store(pairs, row, k // 2, _round_pair(low, high, factor))


@kernel
def _interleave(pairs: Array, panels: Array) -> None:
    for panel in prange(len(panels)):
        _interleave_panel(pairs, panel, panels)


@routine
def _interleave_panel(pairs: Array, panel: int, panels: Array) -> None:
    for lane in range(LANES):
        row = uint64(min(np.int64(panel) * LANES + lane, len(pairs) - 1))
        for k in range(pairs.shape[1]):
            panels[panel, uint64(k * LANES + lane)] = pairs[row, uint64(k)]


@kernel
def _quantize_columns(matrix: Array, panels: Array, scales: Array, factors: Array) -> None:
    stripes = (len(panels) + STRIPE_PANELS - 1) // STRIPE_PANELS
    for task in prange(len(scales) * stripes):
        _quantize_stripe(
            matrix, np.int64(task) // stripes, np.int64(task) % stripes, panels, scales, factors
        )


@routine
def _quantize_stripe(
    matrix: Array, block: int, stripe: int, panels: Array, scales: Array, factors: Array
) -> None:
    """Both passes go along the rows: down a column, every load would miss the cache."""
    start, stop = block * BLOCK, min(block * BLOCK + BLOCK, len(matrix))
    first = stripe * STRIPE_PANELS * LANES
    width = min(STRIPE_PANELS * LANES, matrix.shape[1] - first)
    scales[block, first : first + width] = 0
    for row in range(start, stop):
        for j in range(0, width, LANES):
            values = load(matrix, row, first + j)
            store(scales, block, first + j, load(scales, block, first + j) + values * values)
    for j in range(width):
        scales[block, first + j] = _scale_for(scales[block, first + j])
        factors[block, first + j] = 1 / scales[block, first + j]
    for group in range(start, stop, GROUP):
        for row in range(group, group + LANES):
            place = (row - group // 2) * LANES
            for j in range(0, width, LANES):
                low = load(matrix, row, first + j) if row < stop else floats(0)
                high = load(matrix, row + LANES, first + j) if row + LANES < stop else floats(0)
                pair = _round_pair(low, high, load(factors, block, first + j))
                store(panels, (first + j) // LANES, place, pair)


@kernel
def _multiply(
    left: Array,
    left_scales: Array,
    rows_per_panel: int,
    right: Array,
    right_scales: Array,
    out: Array,
    add: bool,
    threads: int,
) -> None:
    for thread in prange(threads):
        _multiply_share(
            left,
            left_scales,
            rows_per_panel,
            right,
            right_scales,
            out,
            add,
            np.int64(thread),
            threads,
        )


@routine
def _multiply_share(
    left: Array,
    left_scales: Array,
    rows_per_panel: int,
    right: Array,
    right_scales: Array,
    out: Array,
    add: bool,
    thread: int,
    threads: int,
) -> None:
    """One thread's part: a run of the (stripe of columns, tile of rows) pairs."""
    tiles = (len(out) + TILE_ROWS - 1) // TILE_ROWS
    stripes = (len(right) + STRIPE_PANELS - 1) // STRIPE_PANELS
    tasks, last, step = stripes * tiles, len(out) - 1, rows_per_panel
    depth = right.shape[1] // LANES
    for block in range(len(right_scales)):
        start, stop = block * BLOCK // 2, min((block + 1) * BLOCK // 2, depth)
        keep = add or block > 0
        for task in range(tasks * thread // threads, tasks * (thread + 1) // threads):
            stripe, row = task // tiles, task % tiles * TILE_ROWS
            a0 = _vector_at(left, step, row)
            a1 = _vector_at(left, step, min(row + 1, last))
            a2 = _vector_at(left, step, min(row + 2, last))
            a3 = _vector_at(left, step, min(row + 3, last))
            a4 = _vector_at(left, step, min(row + 4, last))
            a5 = _vector_at(left, step, min(row + 5, last))
            for panel in range(
                len(right) * stripe // stripes, len(right) * (stripe + 1) // stripes
            ):
                c0 = c1 = c2 = c3 = c4 = c5 = ints(0)
                for k in range(start, stop):
                    b = load_whole(right, panel, k * LANES)
                    c0 += pair_products(load_one(left, a0[0], a0[1] + k * step), b)
                    c1 += pair_products(load_one(left, a1[0], a1[1] + k * step), b)
                    c2 += pair_products(load_one(left, a2[0], a2[1] + k * step), b)
                    c3 += pair_products(load_one(left, a3[0], a3[1] + k * step), b)
                    c4 += pair_products(load_one(left, a4[0], a4[1] + k * step), b)
                    c5 += pair_products(load_one(left, a5[0], a5[1] + k * step), b)
                column = panel * LANES
                scale = load(right_scales, block, column)
                _put(out, row, column, c0, scale, left_scales, block, keep)
                _put(out, row + 1, column, c1, scale, left_scales, block, keep)
                _put(out, row + 2, column, c2, scale, left_scales, block, keep)
                _put(out, row + 3, column, c3, scale, left_scales, block, keep)
                _put(out, row + 4, column, c4, scale, left_scales, block, keep)
                _put(out, row + 5, column, c5, scale, left_scales, block, keep)


@inlined
def _vector_at(left: Array, rows_per_panel: int, row: int) -> tuple[int, int]:
    return (row, 0) if rows_per_panel == 1 else (row // LANES, row % LANES)


@inlined
def _put(
    out: Array,
    row: int,
    column: int,
    sums: Vector,
    scale: Vector,
    left_scales: Array,
    block: int,
    keep: bool,
) -> None:
    if row < len(out):
        values = to_floats(sums) * (scale * load_one(left_scales, block, row))
        store(out, row, column, values + load(out, row, column) if keep else values)
