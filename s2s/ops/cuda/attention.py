"""Attention over packed sequences, with a running softmax (Dao et al. 2022).

A program takes a block of queries whatever sequences they belong to, and each query has its own
span of keys. So short sentences fill the blocks, and the launch depends only on the token counts.
"""

from typing import Any, NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor

_LOG2_E = tl.constexpr(1.4426950408889634)


class Spans(NamedTuple):
    """Rows after the last sequence see nothing, and nothing sees them."""

    of_queries: Tensor
    """[queries, 3]: each one's first key, the key after its last, and the key at its own place."""
    of_keys: Tensor
    """[keys, 2]: the first query that sees each one, and the query after the last."""

    @classmethod
    def of(
        cls, queries: Tensor, memory: Tensor, offsets: tuple[Tensor, Tensor], causal: bool
    ) -> Self:
        ends, bounds = (each.to(queries.device, non_blocking=True) for each in offsets)
        rows, keys = (torch.arange(len(each), device=ends.device) for each in (queries, memory))
        after = torch.searchsorted(ends, rows, right=True)
        last = after.clamp(max=len(ends) - 1)
        first, stop = bounds[after - 1], bounds[last]
        own = stop - ends[last] + rows
        stop = stop.minimum(own + 1) if causal else stop
        seen_by = [torch.searchsorted(each, keys, right=True) for each in (stop, first)]
        return cls(torch.stack([first, stop, own], 1).int(), torch.stack(seen_by, 1).int())


@triton.jit
def _rows(
    start: tl.tensor,
    rows: tl.tensor,
    stride: int,
    count: int,
    size: tl.constexpr,
    padded: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to one head's part of these rows, and which of them are real."""
    columns = tl.arange(0, padded)[None, :]
    pointers = start + tl.program_id(1) * size + rows[:, None].to(tl.int64) * stride + columns
    return pointers, (rows[:, None] < count) & (columns < size)


@triton.jit
def _load(
    start: tl.tensor,
    rows: tl.tensor,
    stride: int,
    count: int,
    size: tl.constexpr,
    padded: tl.constexpr,
) -> tl.tensor:
    pointers, real = _rows(start, rows, stride, count, size, padded)
    return tl.load(pointers, real, 0.0)


@triton.jit
def _store(
    start: tl.tensor,
    rows: tl.tensor,
    stride: int,
    count: int,
    size: tl.constexpr,
    values: tl.tensor,
) -> None:
    pointers, real = _rows(start, rows, stride, count, size, values.shape[1])
    tl.store(pointers, values, real)


@triton.jit
def distance_bias(bias: tl.tensor, reach: int, distances: tl.tensor) -> tl.tensor:
    middle = bias + tl.program_id(1) * (2 * reach + 1) + reach
    return tl.load(middle + tl.minimum(tl.maximum(distances, -reach), reach))


@triton.jit
def _scores(
    products: tl.tensor, scale: float, spans: tl.tensor, rows: tl.tensor, count: int,
    keys: tl.tensor, bias: tl.tensor, reach: int,
) -> tl.tensor:  # fmt: skip
    """In bits, and minus infinity where a query does not see a key. `rows` and `keys` are 2-D."""
    scores = products * (scale * _LOG2_E)
    if bias is not None:
        own = tl.load(spans + rows * 3 + 2, rows < count, 0)
        scores += distance_bias(bias, reach, keys - own) * _LOG2_E
    first = tl.load(spans + rows * 3, rows < count, 0)
    stop = tl.load(spans + rows * 3 + 1, rows < count, 0)
    return tl.where((keys >= first) & (keys < stop), scores, float("-inf"))


@triton.jit
def _extent(
    spans: tl.tensor, step: tl.constexpr, count: int, block: tl.constexpr
) -> tuple[int, int]:
    """From the start of the span of this program's first row to the end of its last row's."""
    first = tl.program_id(0) * block
    last = tl.minimum(first + block, count) - 1
    return tl.load(spans + first * step), tl.load(spans + last * step + 1)


@triton.jit(do_not_specialize=["count", "reach"])
def _forward(
    queries: tl.tensor, query_stride: int, memory: tl.tensor, memory_stride: int, width: int,
    bias: tl.tensor, reach: int, scale: float, spans: tl.tensor, count: int,
    out: tl.tensor, totals: tl.tensor,
    size: tl.constexpr, padded: tl.constexpr, block: tl.constexpr, exact: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * block + tl.arange(0, block)
    q = _load(queries, rows, query_stride, count, size, padded)
    peak, total = tl.full((block,), -1e30, tl.float32), tl.zeros((block,), tl.float32)
    mean = tl.zeros((block, padded), tl.float32)
    low, high = _extent(spans, 3, count, block)
    for start in range(low, high, block):
        keys = start + tl.arange(0, block)
        k = _load(memory, keys, memory_stride, high, size, padded)
        v = _load(memory + width, keys, memory_stride, high, size, padded)
        products = tl.dot(q, tl.trans(k), input_precision=exact)
        scores = _scores(products, scale, spans, rows[:, None], count, keys[None, :], bias, reach)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        mean = tl.dot(weights.to(v.dtype), v, mean * fade[:, None], input_precision=exact)
        total, peak = total * fade + tl.sum(weights, 1), higher
    total = tl.where(total == 0, 1.0, total)
    _store(out, rows, width, count, size, mean / total[:, None])
    tl.store(totals + tl.program_id(1) * count + rows, peak + tl.log2(total), rows < count)


@triton.jit(do_not_specialize=["count", "reach"])
def _query_gradient(
    queries: tl.tensor, query_stride: int, memory: tl.tensor, memory_stride: int, width: int,
    bias: tl.tensor, reach: int, scale: float, spans: tl.tensor, count: int,
    out: tl.tensor, totals: tl.tensor, gradient: tl.tensor, means: tl.tensor, of_queries: tl.tensor,
    size: tl.constexpr, padded: tl.constexpr, block: tl.constexpr, exact: tl.constexpr,
) -> None:  # fmt: skip
    """It also writes `means`: each row's weighted mean of the gradients of its weights."""
    rows = tl.program_id(0) * block + tl.arange(0, block)
    q = _load(queries, rows, query_stride, count, size, padded)
    g = _load(gradient, rows, width, count, size, padded)
    mean = tl.sum(g.to(tl.float32) * _load(out, rows, width, count, size, padded), 1)
    tl.store(means + tl.program_id(1) * count + rows, mean, rows < count)
    total = tl.load(totals + tl.program_id(1) * count + rows, rows < count, 0.0)
    of_q = tl.zeros((block, padded), tl.float32)
    low, high = _extent(spans, 3, count, block)
    for start in range(low, high, block):
        keys = start + tl.arange(0, block)
        k = _load(memory, keys, memory_stride, high, size, padded)
        v = _load(memory + width, keys, memory_stride, high, size, padded)
        products = tl.dot(q, tl.trans(k), input_precision=exact)
        scores = _scores(products, scale, spans, rows[:, None], count, keys[None, :], bias, reach)
        of_weights = tl.dot(g, tl.trans(v), input_precision=exact)
        of_scores = tl.exp2(scores - total[:, None]) * (of_weights - mean[:, None])
        of_q = tl.dot(of_scores.to(k.dtype), k, of_q, input_precision=exact)
    _store(of_queries, rows, width, count, size, of_q * scale)


@triton.jit(do_not_specialize=["count", "reach", "key_count"])
def _memory_gradient(
    queries: tl.tensor, query_stride: int, memory: tl.tensor, memory_stride: int, width: int,
    bias: tl.tensor, reach: int, scale: float, spans: tl.tensor, count: int,
    seen_by: tl.tensor, key_count: int,
    totals: tl.tensor, gradient: tl.tensor, means: tl.tensor, of_memory: tl.tensor,
    size: tl.constexpr, padded: tl.constexpr, block: tl.constexpr, exact: tl.constexpr,
) -> None:  # fmt: skip
    keys = tl.program_id(0) * block + tl.arange(0, block)
    k = _load(memory, keys, memory_stride, key_count, size, padded)
    v = _load(memory + width, keys, memory_stride, key_count, size, padded)
    of_k, of_v = tl.zeros((block, padded), tl.float32), tl.zeros((block, padded), tl.float32)
    low, high = _extent(seen_by, 2, key_count, block)
    for start in range(low, high, block):
        rows = start + tl.arange(0, block)
        q = _load(queries, rows, query_stride, high, size, padded)
        g = _load(gradient, rows, width, high, size, padded)
        total = tl.load(totals + tl.program_id(1) * count + rows, rows < high, 0.0)
        mean = tl.load(means + tl.program_id(1) * count + rows, rows < high, 0.0)
        products = tl.dot(k, tl.trans(q), input_precision=exact)
        scores = _scores(products, scale, spans, rows[None, :], high, keys[:, None], bias, reach)
        weights = tl.exp2(scores - total[None, :])
        of_v = tl.dot(weights.to(g.dtype), g, of_v, input_precision=exact)
        of_scores = weights * (tl.dot(v, tl.trans(g), input_precision=exact) - mean[None, :])
        of_k = tl.dot(of_scores.to(q.dtype), q, of_k, input_precision=exact)
    _store(of_memory, keys, 2 * width, key_count, size, of_k * scale)
    _store(of_memory + width, keys, 2 * width, key_count, size, of_v)


class Attend(torch.autograd.Function):
    """Rows must be contiguous. `exact` is how Triton is to multiply float32."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, memory: Tensor, bias: Tensor | None, spans: Spans, heads: int,
        exact: str,
    ) -> Tensor:  # fmt: skip
        ctx.layout = bias, spans, heads, exact
        inputs, options = _arguments(queries, memory, *ctx.layout)
        out = queries.new_empty(queries.shape)
        totals = queries.new_empty((heads, len(queries)), dtype=torch.float32)
        _forward[triton.cdiv(len(queries), options["block"]), heads](
            *inputs, out, totals, **options
        )
        ctx.save_for_backward(queries, memory, out, totals)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (queries, memory, out, totals), (_, spans, heads, _) = ctx.saved_tensors, ctx.layout
        inputs, options = _arguments(queries, memory, *ctx.layout)
        of_queries, of_memory = queries.new_empty(queries.shape), memory.new_empty(memory.shape)
        known, block = (totals, gradient.contiguous(), torch.empty_like(totals)), options["block"]
        _query_gradient[triton.cdiv(len(queries), block), heads](
            *inputs, out, *known, of_queries, **options
        )
        _memory_gradient[triton.cdiv(len(memory), block), heads](
            *inputs, spans.of_keys, len(memory), *known, of_memory, **options
        )
        return of_queries, of_memory, *[None] * len(ctx.layout)


def _arguments(
    queries: Tensor, memory: Tensor, bias: Tensor | None, spans: Spans, heads: int, exact: str
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    count, width = queries.shape
    size, reach = width // heads, 0 if bias is None else bias.shape[1] // 2
    padded = max(triton.next_power_of_2(size), 16)
    block = 64 if padded * queries.itemsize <= 256 and exact != "ieee" else 32
    matrices = queries, queries.stride(0), memory, memory.stride(0), width
    options = {"size": size, "padded": padded, "block": block, "exact": exact, "num_stages": 1}
    return (*matrices, bias, reach, size**-0.5, spans.of_queries, count), options
