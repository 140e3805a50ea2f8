"""Attention of one query for each row to keys and values that lie scattered in a cache.

Its time goes on waiting for memory, so it reads four whole tokens at a time, and asks early for
the next four.
"""

import numpy as np
from numba import int64, prange, uint64

from s2s.ops.cpu.attention import add_bias, weigh
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import (
    from_pair_order,
    load,
    load_pair,
    load_whole,
    prefetch,
    store,
    store_totals,
    store_whole,
    to_pair_order,
)
from s2s.ops.cpu.vectors import LANES, Vector, floats, total

PAIR = 2 * LANES


@kernel
def write(memory: Array, slots: Array, rows: Array) -> None:
    for row in prange(len(rows)):
        _write_row(memory, slots[row], rows, int64(row))


@inlined
def _write_row(memory: Array, slot: int, rows: Array, row: int) -> None:
    for j in range(0, rows.shape[1], LANES):
        store(memory, slot, j, load(rows, row, j))


@kernel
def attend(
    queries: Array, memory: Array, slots: Array, lengths: Array, bias: Array, newest: Array,
    out: Array, scratch: Array,
) -> None:  # fmt: skip
    """`bias` and `newest` may have no rows. scratch: [threads, heads, longest + LANES]."""
    threads = len(scratch)
    for thread in prange(threads):
        # Neighbouring rows are the beams of one input, and share most of their memory.
        rows = int64(len(out) * thread // threads), int64(len(out) * (thread + 1) // threads)
        _attend_rows(
            queries, memory, slots, lengths, bias, newest, out, scratch, rows, int64(thread)
        )


@routine
def _attend_rows(
    queries: Array, memory: Array, slots: Array, lengths: Array, bias: Array, newest: Array,
    out: Array, scratch: Array, rows: tuple[int, int], thread: int,
) -> None:  # fmt: skip
    width, heads = out.shape[1], scratch.shape[1]
    size = width // heads
    for row in range(rows[0], rows[1]):
        length = lengths[row]
        weights = scratch[thread, :, : (length + LANES - 1) // LANES * LANES]
        if len(newest):
            _write_row(memory, slots[row, length - 1], newest, row)
        if size % PAIR:
            _attend_plainly(queries, memory, slots, length, bias, out, weights, row)
            continue
        # The row of `out` holds the scaled query, and then the sums, in the order of `load_pair`.
        scale = floats(1 / np.sqrt(size))
        for j in range(0, width, PAIR):
            first, second = load_whole(queries, row, j), load_whole(queries, row, j + LANES)
            _store_pair(out, row, j, to_pair_order(memory, first * scale, second * scale))
        for place in range(0, length, 4):
            more = place + 4 < length
            coming = _four(slots, row, place + 4 if more else 0, length), 0 if more else width
            _score_four(out, row, memory, _four(slots, row, place, length), coming, weights, place)
        for head in range(heads):
            add_bias(weights, head, length, bias, head, length - 1)
        weigh(weights, length, False)
        for j in range(0, width, LANES):
            store_whole(out, row, j, floats(0))
        for place in range(0, length, 4):
            coming = _four(slots, row, place + 4, length), width
            if place + 4 >= length and row + 1 < rows[1]:
                coming = _four(slots, row + 1, 0, lengths[row + 1]), 0
            _add_four(out, row, memory, _four(slots, row, place, length), coming, weights, place)
        for j in range(0, width, PAIR):
            first, second = load_pair(out, row, j)
            _store_pair(out, row, j, from_pair_order(memory, first, second))


@inlined
def _store_pair(out: Array, row: int, column: int, pair: tuple[Vector, Vector]) -> None:
    store_whole(out, row, column, pair[0])
    store_whole(out, row, column + LANES, pair[1])


@inlined
def _four(slots: Array, row: int, place: int, length: int) -> tuple[int, int, int, int]:
    """Places past the end repeat the last."""
    last = length - 1
    return (
        slots[row, uint64(min(place, last))], slots[row, uint64(min(place + 1, last))],
        slots[row, uint64(min(place + 2, last))], slots[row, uint64(min(place + 3, last))],
    )  # fmt: skip


@inlined
def _prefetch_four(memory: Array, coming: Array, column: int) -> None:
    slots, start = coming
    for slot in slots:
        prefetch(memory, slot, start + column)


@inlined
def _score_four(
    queries: Array, row: int, memory: Array, slots: Array, coming: Array, weights: Array, place: int
) -> None:
    size = queries.shape[1] // len(weights)
    for head in range(uint64(len(weights))):
        s0 = s1 = s2 = s3 = floats(0)
        for j in range(int64(head) * size, int64(head) * size + size, PAIR):
            _prefetch_four(memory, coming, j)
            q = load_pair(queries, row, j)
            s0 = _dot(s0, q, load_pair(memory, slots[0], j))
            s1 = _dot(s1, q, load_pair(memory, slots[1], j))
            s2 = _dot(s2, q, load_pair(memory, slots[2], j))
            s3 = _dot(s3, q, load_pair(memory, slots[3], j))
        store_totals(weights, head, place, (s0, s1, s2, s3))


@inlined
def _dot(sums: Vector, a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> Vector:
    return sums + a[0] * b[0] + a[1] * b[1]


@inlined
def _add_four(
    out: Array, row: int, memory: Array, slots: Array, coming: Array, weights: Array, place: int
) -> None:
    width = out.shape[1]
    size = width // len(weights)
    for head in range(uint64(len(weights))):
        for j in range(int64(head) * size, int64(head) * size + size, PAIR):
            _prefetch_four(memory, coming, j)
            first, second = load_pair(out, row, j)
            for i in range(4):
                values, weight = (
                    load_pair(memory, slots[i], width + j),
                    weights[head, uint64(place + i)],
                )
                first, second = first + values[0] * weight, second + values[1] * weight
            _store_pair(out, row, j, (first, second))


@routine
def _attend_plainly(
    queries: Array, memory: Array, slots: Array, length: int, bias: Array, out: Array,
    weights: Array, row: int,
) -> None:  # fmt: skip
    """For heads of any size."""
    width = out.shape[1]
    size = width // len(weights)
    for head in range(len(weights)):
        start, stop = head * size, (head + 1) * size
        for place in range(length):
            sums = floats(0)
            for j in range(start, stop, LANES):
                sums += load(queries[:, :stop], row, j) * load(memory, slots[row, place], j)
            weights[head, place] = total(sums) / np.sqrt(size)
        add_bias(weights, head, length, bias, head, length - 1)
        weigh(weights[head : head + 1], length, False)
        for j in range(start, stop, LANES):
            sums = floats(0)
            for place in range(length):
                sums += load(memory, slots[row, place], width + j) * weights[head, place]
            store(out[:, :stop], row, j, sums)
