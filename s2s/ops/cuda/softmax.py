"""What is taken from an output layer's logits: the loss with its gradient, or the best tokens.

The logits have no bias yet, and may have columns to spare after the vocabulary's `size`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

CHUNK = 2048
MOST_BEST = 16
SLOPE_SCALE = 1024.0
"""What the gradients of logits are stored times, to keep small probabilities in fp16's range."""


@triton.jit
def _logits(row: tl.tensor, bias: tl.tensor, columns: tl.tensor, size: int) -> tl.tensor:
    x = tl.load(row + columns, columns < size, float("-inf")).to(tl.float32)
    if bias is not None:
        x += tl.load(bias + columns, columns < size, 0.0)
    return x


@triton.jit
def _cross_entropy(
    logits: tl.tensor, stride: int, bias: tl.tensor, size: int, targets: tl.tensor,
    smoothing: float, scale: float, losses: tl.tensor, chunk: tl.constexpr,
) -> None:  # fmt: skip
    number = tl.program_id(0).to(tl.int64)
    row, target = logits + number * stride, tl.load(targets + number)
    peak, total = tl.full((), -1e30, tl.float32), tl.zeros((), tl.float32)
    plain, chosen = tl.zeros((chunk,), tl.float32), tl.zeros((chunk,), tl.float32)
    for start in range(0, size, chunk):
        columns = start + tl.arange(0, chunk)
        x = _logits(row, bias, columns, size)
        higher = tl.maximum(peak, tl.max(x))
        total, peak = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher)), higher
        plain += tl.where(columns < size, x, 0.0)
        chosen += tl.where(columns == target, x, 0.0)
    # A target outside the vocabulary spoils the loss and the gradient, so the step is skipped.
    counts = tl.where(target < 0, 0.0, tl.where(target < size, 1.0, float("nan")))
    level = peak + tl.log(total)
    loss = level - tl.sum(chosen)
    smoothed = (1 - smoothing) * loss + smoothing * (level - tl.sum(plain) / size)
    tl.store(losses + 2 * number, smoothed * counts)
    tl.store(losses + 2 * number + 1, loss * counts)
    for start in range(0, stride, chunk):
        columns = start + tl.arange(0, chunk)
        wanted = tl.where(columns == target, 1 - smoothing, 0.0) + smoothing / size
        slopes = (tl.exp(_logits(row, bias, columns, size) - level) - wanted) * (counts * scale)
        tl.store(row + columns, tl.where(columns < size, slopes, 0.0), columns < stride)


def cross_entropy(
    logits: Tensor, bias: Tensor | None, size: int, targets: Tensor, smoothing: float
) -> Tensor:
    """[rows, 2] losses, smoothed and plain. The logits become their scaled gradients."""
    losses = logits.new_empty((len(logits), 2), dtype=torch.float32)
    _cross_entropy[(len(logits),)](
        logits, logits.stride(0), bias, size, targets, smoothing, SLOPE_SCALE, losses, CHUNK
    )
    return losses


@triton.jit(do_not_specialize=["k"])
def _best_of_chunk(
    logits: tl.tensor, stride: int, bias: tl.tensor, size: int, banned: tl.tensor, k: int,
    levels: tl.tensor, values: tl.tensor, tokens: tl.tensor, chunk: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    own, columns = (
        row * tl.num_programs(1) + tl.program_id(1),
        tl.program_id(1) * chunk + tl.arange(0, chunk),
    )
    x = _logits(logits + row * stride, bias, columns, size)
    peak = tl.maximum(tl.max(x), -1e30)
    tl.store(levels + own, peak + tl.log(tl.sum(tl.exp(x - peak))))
    x = tl.where(tl.load(banned + columns, columns < size, 1) != 0, float("-inf"), x)
    for rank in range(k):
        best = tl.max(x)
        token = tl.min(tl.where(x == best, columns, size - 1))
        tl.store(values + own * k + rank, best)
        tl.store(tokens + own * k + rank, token)
        x = tl.where(columns == token, float("-inf"), x)


@triton.jit(do_not_specialize=["chunks", "k"])
def _best_of_all(
    levels: tl.tensor, values: tl.tensor, tokens: tl.tensor, chunks: int, k: int,
    best_values: tl.tensor, best_tokens: tl.tensor, room: tl.constexpr,
) -> None:  # fmt: skip
    row, places = tl.program_id(0).to(tl.int64), tl.arange(0, room)
    each = tl.load(levels + row * chunks + places, places < chunks, float("-inf"))
    level = tl.max(each) + tl.log(tl.sum(tl.exp(each - tl.max(each))))
    x = tl.load(values + row * chunks * k + places, places < chunks * k, float("-inf"))
    for rank in range(k):
        best = tl.max(x)
        place = tl.min(tl.where(x == best, places, chunks * k - 1))
        tl.store(best_values + row * k + rank, best - level)
        tl.store(best_tokens + row * k + rank, tl.load(tokens + row * chunks * k + place))
        x = tl.where(places == place, float("-inf"), x)


def top(logits: Tensor, bias: Tensor | None, banned: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best log-probabilities, and their tokens. `banned` has a byte for each token."""
    count, size = len(logits), len(banned)
    chunks = triton.cdiv(size, CHUNK)
    levels, values = logits.new_empty((count, chunks)), logits.new_empty((count, chunks, k))
    found = levels, values, torch.empty_like(values, dtype=torch.int32)
    _best_of_chunk[count, chunks](
        logits, logits.stride(0), bias, size, banned, k, *found, CHUNK, num_warps=2
    )
    best = logits.new_empty((count, k)), logits.new_empty((count, k), dtype=torch.int64)
    room = triton.next_power_of_2(chunks * MOST_BEST)
    _best_of_all[(count,)](*found, chunks, k, *best, room, num_warps=1)
    return best
