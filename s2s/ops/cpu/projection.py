"""A whole projection in one kernel, for inference: norm, rounding, product, and what follows it.

Each thread rounds a chunk of rows into its own scratch, and no thread waits for another.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange

from s2s.ops.cpu import sparse
from s2s.ops.cpu.elementwise import finish_row
from s2s.ops.cpu.instructions import TILE
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, store
from s2s.ops.cpu.quantize import Rounding, empty_layout, round_row
from s2s.ops.cpu.tiles import STRIPE, Span, multiply_tile, share
from s2s.ops.cpu.vectors import LANES, floats, total

CHUNK = 192
"""The most rows that are rounded at once. The weights are read once for each chunk."""


class Scratch(NamedTuple):
    """For rows of one length, with a part for each thread."""

    words: np.ndarray
    scales: np.ndarray
    normed: np.ndarray
    places: np.ndarray
    rounding: np.ndarray

    @classmethod
    def of(cls, threads: int, depth: int, rounding: Rounding) -> "Scratch":
        layout = empty_layout((threads * CHUNK, depth), rounding, together=1)
        # A row's length apart, so that threads share no cache line.
        normed = np.empty((threads, 2 * depth + LANES), np.float32)[:, :depth]
        places = np.empty((threads, depth + LANES), np.int32)
        return cls(*layout, normed, places, rounding.for_kernel())


@inlined
def chunk_size(rows: Span) -> int:
    """Whole tiles, in chunks of about one size."""
    count = max(rows[1] - rows[0], 1)
    chunks = (count + CHUNK - 1) // CHUNK
    return (count + chunks * TILE - 1) // (chunks * TILE) * TILE


@kernel
def project(
    x: Array, norm: Array, epsilon: float, right: Array, by_input: Array, most_nonzero: int,
    bias: Array, activation: int, residual: Array, out: Array, scratch: Array,
) -> None:  # fmt: skip
    """`norm` has no rows, or gains for an RMS norm, or gains and biases for a layer norm.

    `right` is the weights as `Panels`. A row of x with `most_nonzero` or fewer such values takes
    them from `by_input` instead, unless that number is 0.
    """
    (panels, right_scales, starts), (weights, weight_scales) = right, by_input
    words, scales, normed, places, rounding = scratch
    for thread in prange(len(normed)):
        _project_share(
            x, norm, epsilon, (panels, right_scales, starts), (weights, weight_scales),
            most_nonzero, bias, activation, residual, out,
            (words, scales, normed, places, rounding), int64(thread),
        )  # fmt: skip


@routine
def _project_share(
    x: Array, norm: Array, epsilon: float, right: Array, by_input: Array, most_nonzero: int,
    bias: Array, activation: int, residual: Array, out: Array, scratch: Array, thread: int,
) -> None:  # fmt: skip
    words, scales, normed, places, rounding = scratch
    rows, columns = share(len(out), out.shape[1], sparse.COLUMNS, thread, len(normed))
    size = chunk_size(rows)
    for first in range(rows[0], rows[1], size):
        last, shift = min(first + size, rows[1]), thread * CHUNK - first
        for row in range(first, last):
            if most_nonzero and _multiply_if_sparse(
                x, row, by_input, most_nonzero, columns, out, places[thread]
            ):
                scales[:, row + shift] = 0  # Which marks it as done.
            elif len(norm):
                _normalize(x, row, norm, epsilon, normed, thread)
                round_row(normed, thread, words, row + shift, scales, row + shift, rounding)
            else:
                round_row(x, row, words, row + shift, scales, row + shift, rounding)
        for column in range(columns[0], columns[1], STRIPE):
            stripe = column, min(column + STRIPE, columns[1])
            for block in range(len(scales)):
                for row in range(first, last, TILE):
                    stop = min(row + TILE, last)
                    _multiply_undone(words, scales, shift, right, block, (row, stop), stripe, out)
                    for each in range(row, stop if block == len(scales) - 1 else row):
                        finish_row(out, each, stripe, bias, activation, 0.0, 0, residual)


@inlined
def _multiply_if_sparse(
    x: Array, row: int, by_input: Array, most_nonzero: int, columns: Span, out: Array, places: Array
) -> bool:
    count = sparse.find_nonzero(x, row, places, most_nonzero)
    if count <= most_nonzero:
        sparse.multiply_row(x, row, places, count, by_input[0], by_input[1], columns, out)
    return count <= most_nonzero


@inlined
def _multiply_undone(
    words: Array,
    scales: Array,
    shift: int,
    right: Array,
    block: int,
    rows: Span,
    columns: Span,
    out: Array,
) -> None:
    """A tile, in runs of the rows that the sparse product has left."""
    start = rows[0]
    for row in range(rows[0], rows[1] + 1):
        if row == rows[1] or scales[0, row + shift] == 0:
            if start < row:
                part = out[start:row, columns[0] : columns[1]]
                multiply_tile(
                    words, scales, 1, start + shift, right, columns[0], block, part, block > 0
                )
            start = row + 1


@routine
def _normalize(x: Array, row: int, norm: Array, epsilon: float, out: Array, out_row: int) -> None:
    width, mean, sums = x.shape[1], floats(0), floats(0)
    if len(norm) == 2:
        for j in range(0, width, LANES):
            mean += load(x, row, j)
        mean = floats(total(mean) / width)
    for j in range(0, width, LANES):
        store(out, out_row, j, load(x, row, j) - mean)
        centered = load(out, out_row, j)  # With zeros past the end.
        sums += centered * centered
    factor = floats(1 / np.sqrt(total(sums) / width + epsilon))
    for j in range(0, width, LANES):
        values = load(out, out_row, j) * factor * load(norm, 0, j)
        store(out, out_row, j, values + load(norm, 1, j) if len(norm) == 2 else values)
