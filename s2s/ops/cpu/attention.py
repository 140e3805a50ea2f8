"""Attention over whole sequences in float32, one sequence and head at a time, to stay in cache.

`memory` holds keys and then values along its width. Each thread has its own part of `scratch`.
"""

import numpy as np
import torch
from numba import int64, prange, uint64
from torch import Tensor

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, load_clamped, load_whole, store, store_whole
from s2s.ops.cpu.softmax import before, exp
from s2s.ops.cpu.vectors import LANES, floats, largest, maximum, total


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


@inlined
def weigh(scores: Array, count: int, causal: bool) -> None:
    """Turn the first `count` scores of each row into weights, and the rest into zeros.

    Rows are whole vectors. If `causal`, each row has one fewer than the next. Each step goes over
    all the rows, which are short, so that the processor can overlap them.
    """
    first = count - len(scores) + 1
    for row in range(len(scores)):
        own, peaks = row + first if causal else count, floats(-np.inf)
        for j in range(0, scores.shape[1], LANES):
            peaks = maximum(before(own, j, load_whole(scores, row, j), -np.inf), peaks)
        peak = largest(peaks)
        for j in range(0, scores.shape[1], LANES):
            store_whole(scores, row, j, load_whole(scores, row, j) - peak)
    for row in range(len(scores)):
        for j in range(0, scores.shape[1], LANES):
            powers = exp(load_whole(scores, row, j))
            store_whole(scores, row, j, before(row + first if causal else count, j, powers, 0.0))
    for row in range(len(scores)):
        sums = floats(0)
        for j in range(0, scores.shape[1], LANES):
            sums += load_whole(scores, row, j)
        factor = np.float32(1) / total(sums)
        for j in range(0, scores.shape[1], LANES):
            store_whole(scores, row, j, load_whole(scores, row, j) * factor)


@inlined
def add_bias(scores: Array, row: int, count: int, bias: Array, head: int, place: int) -> None:
    """`bias` has no rows, or one for each head. `place` is the query's own."""
    for j in range(0, count if len(bias) else 0, LANES):
        added = load_clamped(bias, head, j - place + bias.shape[1] // 2)
        store_whole(scores, row, j, load_whole(scores, row, j) + added)


def spans_of(query_offsets: Tensor, memory_offsets: Tensor) -> np.ndarray:
    """For each sequence, the start and stop of its queries, and those of its memory."""
    queries, memory = query_offsets.numpy(), memory_offsets.numpy()
    return np.stack([queries[:-1], queries[1:], memory[:-1], memory[1:]], axis=1)


def workspace(threads: int, spans: np.ndarray, size: int) -> Tensor:
    queries, keys = (spans[:, 1::2] - spans[:, ::2]).max(0).tolist()
    return torch.zeros(threads, 3, max(queries, size), keys + -keys % LANES)


@kernel
def attend(
    queries: Array,
    memory: Array,
    spans: Array,
    heads: int,
    causal: bool,
    bias: Array,
    out: Array,
    query_gradient: Array,
    memory_gradient: Array,
    scratch: Array,
) -> None:
    """Write `out`. Or, given gradients that have rows, write them, taking `out` as its gradient."""
    for thread in prange(len(scratch)):
        _attend_share(
            queries, memory, spans, heads, causal, bias, out,
            query_gradient, memory_gradient, scratch, int64(thread),
        )  # fmt: skip


@routine
def _attend_share(
    queries: Array,
    memory: Array,
    spans: Array,
    heads: int,
    causal: bool,
    bias: Array,
    out: Array,
    query_gradient: Array,
    memory_gradient: Array,
    scratch: Array,
    thread: int,
) -> None:
    size = queries.shape[1] // heads
    scale = 1 / np.sqrt(size)
    for sequence in range(len(spans)):
        # A thread takes the rows that it has just computed in a product.
        if spans[sequence, 0] * len(scratch) // len(queries) != thread:
            continue
        query_rows = slice(spans[sequence, 0], spans[sequence, 1])
        memory_rows = slice(spans[sequence, 2], spans[sequence, 3])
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
                add_bias(weights, i, len(k), bias, head, i + len(k) - len(q))
            weigh(weights, len(k), causal)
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
