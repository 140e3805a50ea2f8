"""Matrix products in integers: AVX2 multiplies int16 at twice float32's rate, and int8 at 4x.

Within a block of `quantize.py`, sums are exact in int32. Blocks are summed in float32.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from numba import int64, prange
from torch import Tensor

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.quantize import BLOCK, Layout, Rounding, column_panels, row_panels, rows
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    add_pairs,
    byte_products,
    ints,
    load,
    load_one,
    load_whole,
    pair_products,
    store,
    to_floats,
)

INT16 = Rounding(peak=None, run=BLOCK, length=32767)
# Runs of 32 bytes are summed in int16, so the lengths, with rounding, multiply to under 2**15. The
# instruction wants one side unsigned, and saturates unless 255 * 2 * the other's peak fits too.
INT8_LEFT = Rounding(peak=127, run=32, length=253, zero=128)
INT8_RIGHT = Rounding(peak=63, run=32, length=125)

TILE = 6  # Rows that are computed together. With 16 columns, their sums fill 12 of 16 registers.
STRIPE = 256  # Columns that are computed together: a block of them is half of a 512 kB L2 cache.
MIN_TILES = 16  # Enough for a thread to repay its reading of every column.


@dataclass
class Operand:
    """A matrix, and whichever of its layouts its products have needed so far."""

    matrix: np.ndarray
    left: dict[bool, Layout] = field(default_factory=dict)
    right: dict[bool, tuple[Layout, np.ndarray | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class IntegerProducts:
    left: Rounding
    right: Rounding

    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Operand:
        return Operand(matrix.numpy(force=True))

    def kept(self, operand: Operand) -> Operand:
        """Rounded now, while the matrix is in the cache, which lets its memory go."""
        return Operand(np.empty(0), right={False: self._as_right(operand, False)})

    def multiply(
        self,
        a: Operand,
        b: Operand,
        out: Tensor,
        flip_a: bool = False,
        flip_b: bool = False,
        add: bool = False,
    ) -> Tensor:
        if flip_a not in a.left:
            a.left[flip_a] = (column_panels if flip_a else rows)(a.matrix, self.left)
        right, starts = self._as_right(b, flip_b)
        step = LANES if flip_a else 1
        _multiply(*a.left[flip_a], step, *right, starts, out, add, torch.get_num_threads())
        return out

    def _as_right(self, b: Operand, flip: bool) -> tuple[Layout, np.ndarray | None]:
        if flip not in b.right:
            layout, starts = (row_panels if flip else column_panels)(b.matrix, self.right), None
            if self.left.zero:
                starts = np.empty((len(layout.words), layout.words.shape[1] // LANES), np.int32)
                _find_starts(layout.words, starts)
            b.right[flip] = layout, starts
        return b.right[flip]


@kernel
def _find_starts(panels: Array, starts: Array) -> None:
    """Where each run's int16 sums must start, to cancel the 128 added to the left side's bytes."""
    for panel in prange(len(panels)):
        _find_panel_starts(panels, panel, starts)


@routine
def _find_panel_starts(panels: Array, panel: int, starts: Array) -> None:
    for first in range(0, starts.shape[1], LANES):
        sums = ints(0)
        for k in range(first, first + LANES):
            sums = add_pairs(sums, byte_products(0x80808080, load_whole(panels, panel, k * LANES)))
        store(starts, panel, first, add_pairs(sums ^ 0xFFFFFFFF, 0x00010001))  # Minus each sum.


@kernel
def _multiply(
    left: Array, left_scales: Array, step: int, right: Array, right_scales: Array, starts: Array,
    out: Array, add: bool, threads: int,
) -> None:  # fmt: skip
    """A left vector's words are `step` apart. `starts` is None for int16."""
    for thread in prange(threads):
        _multiply_share(
            left, left_scales, step, right, right_scales, starts, out, add, int64(thread), threads
        )


@routine
def _multiply_share(
    left: Array, left_scales: Array, step: int, right: Array, right_scales: Array, starts: Array,
    out: Array, add: bool, thread: int, threads: int,
) -> None:  # fmt: skip
    """One thread's part: a run of rows, which are then in its cache for the next operation.

    With too few rows for that, it is a run of columns.
    """
    tiles, last = (len(out) + TILE - 1) // TILE, len(out) - 1
    first_tile, last_tile, first_panel, panels = 0, tiles, 0, len(right)
    if tiles >= MIN_TILES * threads:
        first_tile, last_tile = tiles * thread // threads, tiles * (thread + 1) // threads
    else:
        first_panel = panels * thread // threads
        panels = panels * (thread + 1) // threads - first_panel
    stripes, tiles = (panels * LANES + STRIPE - 1) // STRIPE, last_tile - first_tile
    words = BLOCK // (2 if starts is None else 4)
    for block in range(len(right_scales)):
        start, stop = block * words, min((block + 1) * words, right.shape[1] // LANES)
        for task in range(stripes * tiles):
            stripe, row = task // tiles, (first_tile + task % tiles) * TILE
            places = (
                _place(step, row, last), _place(step, row + 1, last), _place(step, row + 2, last),
                _place(step, row + 3, last), _place(step, row + 4, last),
                _place(step, row + 5, last),
            )  # fmt: skip
            for place in range(panels * stripe // stripes, panels * (stripe + 1) // stripes):
                panel = first_panel + place
                if starts is None:
                    sums = _int16_tile(left, places, step, right, panel, start, stop)
                else:
                    sums = _int8_tile(left, places, step, right, starts, panel, start, stop)
                column = panel * LANES
                scale = load_whole(right_scales, block, column)
                for i in range(TILE):
                    if row + i <= last:
                        both = scale * load_one(left_scales, block, row + i)
                        values = to_floats(sums[i]) * both
                        if add or block:
                            values += load(out, row + i, column)
                        store(out, row + i, column, values)


@inlined
def _place(step: int, vector: int, last: int) -> tuple[int, int]:
    """Where a left vector's first word is. A tile past the end repeats the last vector."""
    vector = min(vector, last)
    return (vector, 0) if step == 1 else (vector // LANES, vector % LANES)


@inlined
def _word(left: Array, place: tuple[int, int], offset: int) -> Vector:
    return load_one(left, place[0], place[1] + offset)


@inlined
def _int16_tile(
    left: Array, places: Array, step: int, right: Array, panel: int, start: int, stop: int
) -> tuple[Vector, ...]:
    c0 = c1 = c2 = c3 = c4 = c5 = ints(0)
    for k in range(start, stop):
        b = load_whole(right, panel, k * LANES)
        c0 += pair_products(_word(left, places[0], k * step), b)
        c1 += pair_products(_word(left, places[1], k * step), b)
        c2 += pair_products(_word(left, places[2], k * step), b)
        c3 += pair_products(_word(left, places[3], k * step), b)
        c4 += pair_products(_word(left, places[4], k * step), b)
        c5 += pair_products(_word(left, places[5], k * step), b)
    return c0, c1, c2, c3, c4, c5


@inlined
def _int8_tile(
    left: Array,
    places: Array,
    step: int,
    right: Array,
    starts: Array,
    panel: int,
    start: int,
    stop: int,
) -> tuple[Vector, ...]:
    """Each word of d holds the int16 sums of two runs, which c then gains."""
    c0 = c1 = c2 = c3 = c4 = c5 = ints(0)
    for first in range(start, stop, LANES):
        d0 = d1 = d2 = d3 = d4 = d5 = load_whole(starts, panel, first)
        for k in range(first, first + LANES):
            b = load_whole(right, panel, k * LANES)
            d0 = add_pairs(d0, byte_products(_word(left, places[0], k * step), b))
            d1 = add_pairs(d1, byte_products(_word(left, places[1], k * step), b))
            d2 = add_pairs(d2, byte_products(_word(left, places[2], k * step), b))
            d3 = add_pairs(d3, byte_products(_word(left, places[3], k * step), b))
            d4 = add_pairs(d4, byte_products(_word(left, places[4], k * step), b))
            d5 = add_pairs(d5, byte_products(_word(left, places[5], k * step), b))
        c0, c1 = c0 + pair_products(d0, 0x00010001), c1 + pair_products(d1, 0x00010001)
        c2, c3 = c2 + pair_products(d2, 0x00010001), c3 + pair_products(d3, 0x00010001)
        c4, c5 = c4 + pair_products(d4, 0x00010001), c5 + pair_products(d5, 0x00010001)
    return c0, c1, c2, c3, c4, c5
