"""Attention of one query for each row to keys and values that lie scattered in a cache.

Its time goes on waiting for memory, so it reads four whole tokens at a time, and asks early for
the next four.
"""

import numpy as np
from numba import int64, prange

from s2s.ops.cpu.attention import weigh
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, load_whole, prefetch, store
from s2s.ops.cpu.vectors import LANES, Vector, floats, total


@kernel
def attend(
    queries: Array, memory: Array, slots: Array, lengths: Array, bias: Array, newest: Array,
    out: Array, scratch: Array,
) -> None:  # fmt: skip
    """`bias` and `newest` may have no rows. scratch: [threads, heads, longest + LANES]."""
    threads = len(scratch)
    for thread in prange(threads):
        # Neighbouring rows are the beams of one input, and share most of their memory.
        for row in range(len(out) * thread // threads, len(out) * (thread + 1) // threads):
            _attend_row(
                queries,
                memory,
                slots,
                lengths,
                bias,
                newest,
                out,
                scratch,
                int64(row),
                int64(thread),
            )


@inlined
def _four(slots: Array, row: int, place: int, length: int) -> tuple[int, int, int, int]:
    """Places past the end repeat the last."""
    return (
        slots[row, min(place, length - 1)], slots[row, min(place + 1, length - 1)],
        slots[row, min(place + 2, length - 1)], slots[row, min(place + 3, length - 1)],
    )  # fmt: skip


@inlined
def _load_four(memory: Array, slots: Array, column: int, whole: bool) -> tuple[Vector, ...]:
    a, b, c, d = slots
    if whole:
        return (
            load_whole(memory, a, column), load_whole(memory, b, column),
            load_whole(memory, c, column), load_whole(memory, d, column),
        )  # fmt: skip
    return (
        load(memory, a, column),
        load(memory, b, column),
        load(memory, c, column),
        load(memory, d, column),
    )


@inlined
def _prefetch_four(memory: Array, slots: Array, start: int, stop: int) -> None:
    for column in range(start, stop, 64 // memory.itemsize):
        for slot in slots:
            prefetch(memory, slot, column)


@routine
def _attend_row(
    queries: Array, memory: Array, slots: Array, lengths: Array, bias: Array, newest: Array,
    out: Array, scratch: Array, row: int, thread: int,
) -> None:  # fmt: skip
    length, width, heads = lengths[row], out.shape[1], scratch.shape[1]
    weights = scratch[thread, :, : (length + LANES - 1) // LANES * LANES]
    if len(newest):
        for j in range(0, 2 * width, LANES):
            store(memory, slots[row, length - 1], j, load(newest, row, j))
    # Each is compiled twice, so that the usual heads take no test for a last, short vector.
    if width // heads % LANES:
        _attend_heads(queries, memory, slots, length, bias, out, weights, row, False)
    else:
        _attend_heads(queries, memory, slots, length, bias, out, weights, row, True)


@inlined
def _attend_heads(
    queries: Array, memory: Array, slots: Array, length: int, bias: Array, out: Array,
    weights: Array, row: int, whole: bool,
) -> None:  # fmt: skip
    width, heads = out.shape[1], len(weights)
    size = width // heads
    scale = np.float32(1 / np.sqrt(size))
    for place in range(0, length, 4):
        now, more = _four(slots, row, place, length), place + 4 < length
        coming, shift = _four(slots, row, place + 4 if more else 0, length), 0 if more else width
        for head in range(heads):
            start, stop = head * size, (head + 1) * size
            _prefetch_four(memory, coming, shift + start, shift + stop)
            s0 = s1 = s2 = s3 = floats(0)
            for j in range(start, stop, LANES):
                q = load_whole(queries, row, j) if whole else load(queries[:, :stop], row, j)
                k0, k1, k2, k3 = _load_four(memory, now, j, whole)
                s0, s1, s2, s3 = s0 + q * k0, s1 + q * k1, s2 + q * k2, s3 + q * k3
            weights[head, place], weights[head, place + 1] = total(s0) * scale, total(s1) * scale
            weights[head, place + 2], weights[head, place + 3] = (
                total(s2) * scale,
                total(s3) * scale,
            )
    for head in range(heads):
        weigh(weights, head, length, bias, head, length - 1)
    for place in range(0, length, 4):
        now, coming = _four(slots, row, place, length), _four(slots, row, place + 4, length)
        for head in range(heads):
            start, stop = head * size, (head + 1) * size
            _prefetch_four(memory, coming, width + start, width + stop)
            w0, w1 = floats(weights[head, place]), floats(weights[head, place + 1])
            w2, w3 = floats(weights[head, place + 2]), floats(weights[head, place + 3])
            own = out[:, :stop]
            for j in range(start, stop, LANES):
                v0, v1, v2, v3 = _load_four(memory, now, width + j, whole)
                sums = load(own, row, j) if place else floats(0)
                store(own, row, j, sums + w0 * v0 + w1 * v1 + w2 * v2 + w3 * v3)
