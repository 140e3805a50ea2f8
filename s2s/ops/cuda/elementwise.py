"""What follows a matrix product, in one pass: bias, activation, dropout and the residual.

A dropout mask is a hash of a seed and each element's index, so the backward pass works it out
again. The seed and the rate are read from the GPU, so that a captured graph can change them.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from s2s.ops.reference import Activation

ROWS, COLUMNS = 16, 128
SUM_PARTS = 256


class Mask(NamedTuple):
    """Its rate is `rate * share`. With no seed, nothing is dropped."""

    seed: Tensor | None = None
    share: Tensor | None = None
    rate: float = 0.0


@triton.jit
def _drop(
    x: tl.tensor, index: tl.tensor, seed: tl.tensor, share: tl.tensor, rate: float
) -> tl.tensor:
    # The multipliers and shifts are those of MurmurHash3's finaliser.
    bits = (index + tl.load(seed)).to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    now = rate * tl.load(share)
    return tl.where((bits >> 8).to(tl.float32) < now * 16777216.0, 0.0, x * (1 / (1 - now)))


@triton.jit
def _gate(x: tl.tensor, activation: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each activation is x times a gate. This is the gate, and its slope."""
    if activation == "relu":
        gate = tl.where(x > 0, 1.0, 0.0)
        slope = tl.zeros_like(x)
    elif activation == "gelu":
        gate = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
        slope = 0.3989422804014327 * tl.exp(-0.5 * x * x)
    elif activation == "gelu_tanh":
        gate = tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
        slope = gate * (1 - gate) * 1.5957691216057308 * (1 + 0.134145 * x * x)
    else:
        gate = tl.sigmoid(x)
        slope = gate * (1 - gate)
    return gate, slope


@triton.jit(do_not_specialize=["count"])
def _finish(
    y: tl.tensor, bias: tl.tensor, residual: tl.tensor, out: tl.tensor,
    seed: tl.tensor, share: tl.tensor, rate: float, count: int, width: int,
    activation: tl.constexpr, height: tl.constexpr, breadth: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)[:, None]
    columns = tl.program_id(1) * breadth + tl.arange(0, breadth)[None, :]
    index, inside = rows * width + columns, (rows < count) & (columns < width)
    x = tl.load(y + index, inside, 0.0).to(tl.float32)
    if bias is not None:
        x += tl.load(bias + columns, columns < width, 0.0)
    if activation is not None:
        x *= _gate(x, activation)[0]
    if seed is not None:
        x = _drop(x, index, seed, share, rate)
    if residual is not None:
        x += tl.load(residual + index, inside, 0.0)
    tl.store(out + index, x, inside)


def finish(
    y: Tensor, bias: Tensor | None, activation: Activation | None, mask: Mask,
    residual: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """`residual + dropout(activation(y + bias))`, of contiguous matrices."""
    out, (count, width) = torch.empty_like(y, dtype=dtype), y.shape
    grid = triton.cdiv(count, ROWS), triton.cdiv(width, COLUMNS)
    _finish[grid](y, bias, residual, out, *mask, count, width, activation, ROWS, COLUMNS)
    return out


@triton.jit(do_not_specialize=["count"])
def _finish_backward(
    gradient: tl.tensor, y: tl.tensor, bias: tl.tensor, out: tl.tensor, sums: tl.tensor,
    seed: tl.tensor, share: tl.tensor, rate: float, count: int, width: int,
    activation: tl.constexpr, height: tl.constexpr, breadth: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.program_id(1) * breadth + tl.arange(0, breadth)
    total = tl.zeros((height, breadth), tl.float32)
    for first in range(tl.program_id(0) * height, count, tl.num_programs(0) * height):
        rows = first + tl.arange(0, height)[:, None].to(tl.int64)
        index, inside = rows * width + columns[None, :], (rows < count) & (columns[None, :] < width)
        g = tl.load(gradient + index, inside, 0.0).to(tl.float32)
        if seed is not None:
            g = _drop(g, index, seed, share, rate)
        if activation is not None:
            x = tl.load(y + index, inside, 0.0).to(tl.float32)
            if bias is not None:
                x += tl.load(bias + columns, columns < width, 0.0)[None, :]
            gate, slope = _gate(x, activation)
            g *= gate + x * slope
        if out is not None:
            tl.store(out + index, g, inside)
        total += g
    tl.store(sums + tl.program_id(0) * width + columns, tl.sum(total, 0), columns < width)


def finish_backward(
    gradient: Tensor, y: Tensor | None, bias: Tensor | None, activation: Activation | None,
    mask: Mask, dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The gradient of y, and parts that sum to that of the bias. An activation needs its `y`."""
    count, width = gradient.shape
    changes = activation or mask.seed is not None or gradient.dtype != dtype
    out = torch.empty_like(gradient, dtype=dtype) if changes else None
    grid = min(triton.cdiv(count, 2 * ROWS), SUM_PARTS), triton.cdiv(width, COLUMNS)
    sums = gradient.new_empty((grid[0], width), dtype=torch.float32)
    _finish_backward[grid](
        gradient, y, bias if activation else None, out, sums, *mask, count, width, activation,
        ROWS, COLUMNS,
    )  # fmt: skip
    return gradient if out is None else out, sums
