"""Layer norm, and RMS norm where there is no bias. A program holds a few whole rows."""

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

WIDEST = 8192
_VALUES = 2048
_SUM_PARTS = 528


class Norm(NamedTuple):
    gain: Tensor
    bias: Tensor | None
    epsilon: float

    @classmethod
    def of(cls, norm: nn.Module) -> Self:
        assert isinstance(norm, nn.LayerNorm | nn.RMSNorm)
        return cls(norm.weight, getattr(norm, "bias", None), float(norm.eps or 0))


@triton.jit
def _standardize(
    x: tl.tensor, inside: tl.tensor, width: int, epsilon: float, centres: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    if centres:
        x = tl.where(inside, x - tl.sum(x, 1)[:, None] / width, 0.0)
    factor = tl.rsqrt(tl.sum(x * x, 1) / width + epsilon)[:, None]
    return x * factor, factor


@triton.jit(do_not_specialize=["count"])
def _normalize(
    x: tl.tensor, gain: tl.tensor, bias: tl.tensor, epsilon: float, out: tl.tensor,
    count: int, width: int, height: tl.constexpr, breadth: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)[:, None]
    columns = tl.arange(0, breadth)[None, :]
    index, inside = rows * width + columns, (rows < count) & (columns < width)
    values = tl.load(x + index, inside, 0.0).to(tl.float32)
    y = _standardize(values, inside, width, epsilon, bias is not None)[0]
    y *= tl.load(gain + columns, columns < width, 0.0)
    if bias is not None:
        y += tl.load(bias + columns, columns < width, 0.0)
    tl.store(out + index, y, inside)


def normalize(x: Tensor, norm: Norm, dtype: torch.dtype) -> Tensor:
    out, (height, breadth, warps) = torch.empty_like(x, dtype=dtype), _block(x)
    grid = (triton.cdiv(len(x), height),)
    _normalize[grid](x, *norm, out, *x.shape, height, breadth, num_warps=warps)
    return out


@triton.jit(do_not_specialize=["count"])
def _backward(
    gradient: tl.tensor, x: tl.tensor, gain: tl.tensor, epsilon: float, added: tl.tensor,
    out: tl.tensor, sums: tl.tensor, count: int, width: int,
    centres: tl.constexpr, height: tl.constexpr, breadth: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.arange(0, breadth)
    gains = tl.load(gain + columns, columns < width, 0.0)[None, :]
    of_gain = tl.zeros((height, breadth), tl.float32)
    of_bias = tl.zeros((height, breadth), tl.float32)
    for first in range(tl.program_id(0) * height, count, tl.num_programs(0) * height):
        rows = first + tl.arange(0, height)[:, None].to(tl.int64)
        index, inside = rows * width + columns[None, :], (rows < count) & (columns[None, :] < width)
        g = tl.load(gradient + index, inside, 0.0).to(tl.float32)
        values = tl.load(x + index, inside, 0.0).to(tl.float32)
        y, factor = _standardize(values, inside, width, epsilon, centres)
        of_gain += g * y
        of_bias += g
        g *= gains
        of_x = g - y * (tl.sum(g * y, 1) / width)[:, None]
        if centres:
            of_x -= (tl.sum(g, 1) / width)[:, None]
        of_x *= factor
        if added is not None:
            of_x += tl.load(added + index, inside, 0.0)
        tl.store(out + index, of_x, inside)
    own = sums + tl.program_id(0) * 2 * width + columns
    tl.store(own, tl.sum(of_gain, 0), columns < width)
    tl.store(own + width, tl.sum(of_bias, 0), columns < width)


def normalize_backward(
    gradient: Tensor, x: Tensor, norm: Norm, added: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The gradients of x, with `added`, and of the gain and the bias."""
    out, (height, breadth, warps), centres = torch.empty_like(x), _block(x), norm.bias is not None
    parts = min(triton.cdiv(len(x), 2 * height), _SUM_PARTS)
    sums = x.new_empty((parts, 2, x.shape[1]), dtype=torch.float32)
    _backward[(parts,)](
        gradient, x, norm.gain, norm.epsilon, added, out, sums, *x.shape, centres, height, breadth,
        num_warps=warps,
    )  # fmt: skip
    of_gain, of_bias = sums.sum(0)
    return out, of_gain, of_bias if centres else None


def _block(x: Tensor) -> tuple[int, int, int]:
    breadth = triton.next_power_of_2(x.shape[1])
    return max(_VALUES // breadth, 1), breadth, 4 if breadth <= _VALUES else 16
