"""Attention of one query for each row to keys and values that lie scattered in a cache."""

import triton
import triton.language as tl
from torch import Tensor

from s2s.ops.cuda.attention import distance_bias

_SHORT = 256


@triton.jit(do_not_specialize=["slot_stride", "reach"])
def _attend(
    queries: tl.tensor, query_stride: int, newest: tl.tensor, newest_stride: int,
    memory: tl.tensor, width: int, slots: tl.tensor, slot_stride: int, lengths: tl.tensor,
    bias: tl.tensor, reach: int, scale: float, out: tl.tensor,
    size: tl.constexpr, padded: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * size + tl.arange(0, padded)
    real, own = tl.arange(0, padded) < size, slots + row * slot_stride
    q = tl.load(queries + row * query_stride + columns, real, 0.0).to(tl.float32) * scale
    last = tl.load(lengths + row).to(tl.int32) - 1
    # The last token starts the running softmax, so a new one is never read back.
    place = memory + tl.load(own + last).to(tl.int64) * 2 * width + columns
    if newest is None:
        key, value = tl.load(place, real, 0.0), tl.load(place + width, real, 0.0)
    else:
        key = tl.load(newest + row * newest_stride + columns, real, 0.0)
        value = tl.load(newest + row * newest_stride + width + columns, real, 0.0)
        tl.store(place, key, real)
        tl.store(place + width, value, real)
    peak, total, mean = tl.sum(q * key), tl.full((), 1.0, tl.float32), value.to(tl.float32)
    if bias is not None:
        peak += distance_bias(bias, reach, 0)
    for start in range(0, last, block):
        places = start + tl.arange(0, block)
        taken = tl.load(own + places, places < last, 0).to(tl.int64)
        keys = memory + taken[:, None] * 2 * width + columns[None, :]
        seen = (places < last)[:, None] & real[None, :]
        k, v = tl.load(keys, seen, 0.0), tl.load(keys + width, seen, 0.0)
        scores = tl.sum(k * q[None, :], 1)
        if bias is not None:
            scores += distance_bias(bias, reach, places - last)
        scores = tl.where(places < last, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores))
        weights, fade = tl.exp(scores - higher), tl.exp(peak - higher)
        mean = mean * fade + tl.sum(v * weights[:, None], 0)
        total, peak = total * fade + tl.sum(weights), higher
    tl.store(out + row * width + columns, mean / total, real)


def attend(
    queries: Tensor, memory: Tensor, slots: Tensor, lengths: Tensor, heads: int,
    bias: Tensor | None, newest: Tensor | None,
) -> Tensor:  # fmt: skip
    (count, width), out = queries.shape, queries.new_empty(queries.shape)
    size, reach = width // heads, 0 if bias is None else bias.shape[1] // 2
    block, warps = (16, 1) if slots.shape[1] <= _SHORT else (64, 4)
    _attend[count, heads](
        queries, queries.stride(0), newest, 0 if newest is None else newest.stride(0),
        memory, width, slots, slots.stride(0), lengths, bias, reach, size**-0.5, out,
        size, triton.next_power_of_2(size), block, num_warps=warps,
    )  # fmt: skip
    return out
