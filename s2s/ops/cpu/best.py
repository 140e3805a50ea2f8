"""The output layer for a search: each row's best tokens, with no matrix of logits in memory.

The first pass goes over the whole vocabulary in the chosen precision, a stripe at a time, and
keeps a few candidates and the softmax's sum. The second scores those candidates in float32.
"""

import numpy as np
from numba import int64, prange, uint64

from s2s.ops.cpu.instructions import TILE
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, store
from s2s.ops.cpu.projection import CHUNK, chunk_size
from s2s.ops.cpu.quantize import round_row
from s2s.ops.cpu.softmax import exponentiate, peak_of
from s2s.ops.cpu.tiles import STRIPE, multiply_tile, share
from s2s.ops.cpu.vectors import LANES, floats, largest, total

SPARE = 4
"""Candidates beyond those asked for, in case rounding has put them out of order."""


def workspace(threads: int, rows: int, vocabulary: int, k: int) -> tuple[np.ndarray, ...]:
    """A tile of logits, each stripe's peak and sum, and each thread's candidates for each row."""
    return (
        np.empty((threads * (TILE + 1), STRIPE), np.float32),
        np.empty((rows, -(-vocabulary // STRIPE), 2), np.float32),
        np.full((threads * rows, k + SPARE), -np.inf, np.float32),
        np.zeros((threads * rows, k + SPARE), np.int64),
    )


@kernel
def find(
    x: Array, right: Array, weight: Array, bias: Array, is_banned: Array, values: Array, ids: Array,
    scratch: Array, work: Array,
) -> None:  # fmt: skip
    """Fill each row of `values` with log-probabilities, best first, and `ids` with their tokens."""
    (panels, right_scales, starts), (words, scales, normed, _, rounding) = right, scratch
    logits, stripes, found, found_ids = work
    for thread in prange(len(normed)):
        _first_pass(
            x, (panels, right_scales, starts), bias, is_banned, (words, scales, rounding),
            (logits, stripes, found, found_ids), int64(thread), len(normed),
        )  # fmt: skip
    for row in prange(len(x)):
        _second_pass(x, int64(row), weight, bias, stripes, found, found_ids, values, ids)


@routine
def _first_pass(
    x: Array, right: Array, bias: Array, is_banned: Array, scratch: Array, work: Array,
    thread: int, threads: int,
) -> None:  # fmt: skip
    (words, scales, rounding), (logits, stripes, found, found_ids) = scratch, work
    rows, columns = share(len(x), len(is_banned), STRIPE, thread, threads)
    size, own = chunk_size(rows), thread * (TILE + 1)
    for first in range(rows[0], rows[1], size):
        last, shift = min(first + size, rows[1]), thread * CHUNK - first
        for row in range(first, last):
            round_row(x, row, words, row + shift, scales, row + shift, rounding)
        for column in range(columns[0], columns[1], STRIPE):
            for row in range(first, last, TILE):
                tile = logits[own : own + min(TILE, last - row), : columns[1] - column]
                for block in range(len(scales)):
                    multiply_tile(
                        words, scales, 1, row + shift, right, column, block, tile, block > 0
                    )
                for i in range(len(tile)):
                    place = thread * len(x) + row + i
                    peak, mass = _sift(tile, i, column, bias, is_banned, found, found_ids, place)
                    stripes[row + i, column // STRIPE, 0] = peak
                    stripes[row + i, column // STRIPE, 1] = mass


@inlined
def _sift(
    tile: Array,
    row: int,
    column: int,
    bias: Array,
    is_banned: Array,
    found: Array,
    found_ids: Array,
    place: int,
) -> tuple[float, float]:
    """Offer a row of a stripe's logits as candidates. Returns their peak and sum of powers."""
    count, worst = tile.shape[1], found.shape[1] - 1
    for j in range(0, count if len(bias) else 0, LANES):
        store(tile, row, j, load(tile, row, j) + load(bias, 0, column + j))
    peak = peak_of(tile, row, count)
    for j in range(0, count if peak > found[place, worst] else 0, LANES):
        if largest(load(tile, row, j)) > found[place, worst]:
            for i in range(j, min(j + LANES, count)):
                logit = tile[row, uint64(i)]
                if logit > found[place, worst] and not is_banned[uint64(column + i)]:
                    _insert(found, found_ids, place, logit, column + i)
    return peak, exponentiate(tile, row, count, peak)


@inlined
def _insert(values: Array, ids: Array, row: int, value: float, token: int) -> None:
    """Into a row that is sorted best first, after its equals, in place of its last."""
    place = values.shape[1] - 1
    while place and value > values[row, place - 1]:
        values[row, place], ids[row, place] = values[row, place - 1], ids[row, place - 1]
        place -= 1
    values[row, place], ids[row, place] = value, token


@routine
def _second_pass(
    x: Array, row: int, weight: Array, bias: Array, stripes: Array, found: Array, found_ids: Array,
    values: Array, ids: Array,
) -> None:  # fmt: skip
    count, k = found.shape[1], values.shape[1]
    for other in range(row + len(x), len(found), len(x)):
        for i in range(count):
            if found[other, i] > found[row, count - 1]:
                _insert(found, found_ids, row, found[other, i], found_ids[other, i])
    peak, mass = stripes[row, 0, 0], 0.0
    for stripe in range(stripes.shape[1]):
        peak = max(peak, stripes[row, stripe, 0])
    for stripe in range(stripes.shape[1]):
        mass += stripes[row, stripe, 1] * np.exp(stripes[row, stripe, 0] - peak)
    for i in range(k):
        values[row, i], ids[row, i] = -np.inf, 0
    exact_mass = 0.0
    for i in range(count):
        if found[row, i] > -np.inf:
            token, sums = found_ids[row, i], floats(0)
            for j in range(0, x.shape[1], LANES):
                sums += load(x, row, j) * load(weight, token, j)
            logit = total(sums) + (bias[0, token] if len(bias) else np.float32(0))
            mass -= np.exp(np.float64(found[row, i] - peak))
            exact_mass += np.exp(np.float64(logit - peak))
            if logit > values[row, k - 1]:
                _insert(values, ids, row, logit, token)
    log_mass = peak + np.log(exact_mass + (0.0 if mass < 0 else mass))  # A NaN goes through.
    for i in range(k):
        values[row, i] -= log_mass
