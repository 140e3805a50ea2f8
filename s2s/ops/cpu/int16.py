"""Matrix products in 16-bit integers, which AVX2 multiplies at twice the rate of float32.

Within a block of `quantize.py`, sums are exact in int32. Blocks are summed in float32.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.quantize import BLOCK, Quantized
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    ints,
    load,
    load_one,
    load_whole,
    pair_products,
    store,
    to_floats,
)

TILE_ROWS = 6  # With 16 columns, the sums fill 12 of AVX2's 16 registers.
STRIPE = 256  # Columns that are computed together: a block of them is half of a 512 kB L2 cache.


class Int16Products:
    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Quantized:
        return Quantized(matrix)

    def kept(self, operand: Quantized) -> Quantized:
        operand.keep_only_columns()
        return operand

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
    stripes = (out.shape[1] + STRIPE - 1) // STRIPE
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
                scale = load_whole(right_scales, block, column)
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
