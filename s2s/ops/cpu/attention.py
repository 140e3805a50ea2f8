"""Attention kernels in float32, one sequence and head at a time, so that all of it stays in cache.

`memory` holds keys and then values along its width. Each thread has its own part of `scratch`.
"""

import numpy as np
from numba import int64, prange, uint64

from s2s.ops.cpu.jit import Array, kernel, routine
from s2s.ops.cpu.softmax import exponentiate
from s2s.ops.cpu.vectors import LANES, floats, load, store, total


@routine
def _product(a: Array, b: Array, scale: float, out: Array) -> None:
    """out = scale * a @ b. Only `a` may have strides along its rows."""
    last = len(out) - 1
    for i in range(0, len(out), 4):
        i0, i1 = uint64(i), uint64(min(i + 1, last))
        i2, i3 = uint64(min(i + 2, last)), uint64(min(i + 3, last))
        for j in range(0, out.shape[1], LANES):
            c0 = c1 = c2 = c3 = floats(0)
            for k in range(uint64(len(b))):
                values = load(b, k, j)
                c0 += values * a[i0, k]
                c1 += values * a[i1, k]
                c2 += values * a[i2, k]
                c3 += values * a[i3, k]
            store(out, i0, j, c0 * scale)
            store(out, i1, j, c1 * scale)
            store(out, i2, j, c2 * scale)
            store(out, i3, j, c3 * scale)


@routine
def _product_transposed(a: Array, b: Array, scale: float, out: Array, flipped: Array) -> None:
    """out = scale * a @ b.T, where `out` may be wider than that, and `flipped` is scratch."""
    for j in range(uint64(len(b))):
        for k in range(uint64(b.shape[1])):
            flipped[k, j] = b[j, k]
    _product(a, flipped, scale, out)


@routine
def _softmax(scores: Array, row: int, count: int) -> None:
    factor = floats(1 / exponentiate(scores, row, count, scores, row)[1])
    for j in range(0, count, LANES):
        store(scores, row, j, load(scores, row, j) * factor)


@kernel
def attend(
    queries: Array,
    memory: Array,
    query_offsets: Array,
    memory_offsets: Array,
    heads: int,
    causal: bool,
    out: Array,
    query_gradient: Array,
    memory_gradient: Array,
    scratch: Array,
) -> None:
    """Write `out`. Or, given gradients that have rows, write them, taking `out` as its gradient.

    scratch: [threads, 3, longest query or head size, longest memory rounded up to LANES], finite.
    """
    for thread in prange(len(scratch)):
        _attend_share(
            queries, memory, query_offsets, memory_offsets, heads, causal, out,
            query_gradient, memory_gradient, scratch, int64(thread),
        )  # fmt: skip


@routine
def _attend_share(
    queries: Array,
    memory: Array,
    query_offsets: Array,
    memory_offsets: Array,
    heads: int,
    causal: bool,
    out: Array,
    query_gradient: Array,
    memory_gradient: Array,
    scratch: Array,
    thread: int,
) -> None:
    size = queries.shape[1] // heads
    scale = 1 / np.sqrt(size)
    for sequence in range(len(query_offsets) - 1):
        # A thread takes the rows that it has just computed in a product.
        if query_offsets[sequence] * len(scratch) // len(queries) != thread:
            continue
        query_rows = slice(query_offsets[sequence], query_offsets[sequence + 1])
        memory_rows = slice(memory_offsets[sequence], memory_offsets[sequence + 1])
        for head in range(heads):
            columns = slice(head * size, (head + 1) * size)
            value_columns = slice((heads + head) * size, (heads + head + 1) * size)
            q, o = queries[query_rows, columns], out[query_rows, columns]
            k, v = memory[memory_rows, columns], memory[memory_rows, value_columns]
            padded = (len(k) + LANES - 1) // LANES * LANES
            flipped = scratch[thread, 0, :size, :padded]
            weights = scratch[thread, 1, : len(q), :padded]
            _product_transposed(q, k, scale, weights, flipped)
            for i in range(len(q)):
                _softmax(weights, i, i + 1 if causal else len(k))
            if not len(query_gradient):
                _product(weights, v, 1.0, o)
                continue
            slopes = scratch[thread, 2, : len(q), :padded]
            _product_transposed(o, v, 1.0, slopes, flipped)
            _softmax_backward(weights, slopes)
            _product(slopes, k, scale, query_gradient[query_rows, columns])
            _product(slopes.T, q, scale, memory_gradient[memory_rows, columns])
            _product(weights.T, o, 1.0, memory_gradient[memory_rows, value_columns])


@routine
def _softmax_backward(weights: Array, slopes: Array) -> None:
    """Turn the gradient of the weights into that of the scores."""
    for i in range(len(weights)):
        sums = floats(0)
        for j in range(0, weights.shape[1], LANES):
            sums += load(weights, i, j) * load(slopes, i, j)
        mean = total(sums)
        for j in range(0, weights.shape[1], LANES):
            store(slopes, i, j, load(weights, i, j) * (load(slopes, i, j) - mean))


@kernel
def attend_cached(
    queries: Array, memory: Array, slots: Array, lengths: Array, out: Array, scratch: Array
) -> None:
    """Query i attends to `memory[slots[i, : lengths[i]]]`. scratch: [threads, heads, longest]."""
    for thread in prange(len(scratch)):
        _attend_cached_share(queries, memory, slots, lengths, out, scratch, int64(thread))


@routine
def _attend_cached_share(
    queries: Array,
    memory: Array,
    slots: Array,
    lengths: Array,
    out: Array,
    scratch: Array,
    thread: int,
) -> None:
    threads, heads = scratch.shape[:2]
    size = queries.shape[1] // heads
    scale = np.float32(1 / np.sqrt(size))
    # Neighbouring rows are the beams of one input, and share most of their memory.
    for row in range(len(queries) * thread // threads, len(queries) * (thread + 1) // threads):
        weights = scratch[thread, :, : lengths[row]]
        for head in range(heads):
            q = queries[:, head * size : (head + 1) * size]
            k = memory[:, head * size : (head + 1) * size]
            v = memory[:, (heads + head) * size : (heads + head + 1) * size]
            o = out[:, head * size : (head + 1) * size]
            for place in range(uint64(lengths[row])):
                sums = floats(0)
                for j in range(0, size, LANES):
                    sums += load(q, row, j) * load(k, slots[row, place], j)
                weights[head, place] = total(sums) * scale
            _softmax(weights, head, lengths[row])
            for j in range(0, size, LANES):
                sums = floats(0)
                for place in range(uint64(lengths[row])):
                    sums += load(v, slots[row, place], j) * weights[head, place]
                store(o, row, j, sums)
