"""Two ways to tell a Transformer where its tokens are, without a vector to learn for each place."""

import functools
import math

import torch
from torch import Tensor


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[positions, width]: sines, and then cosines."""
    if not positions.is_cpu:  # To learn the table's size, it would wait for the GPU.
        return _sinusoids(positions, width)
    return _sinusoid_table(1 << int(positions.max()).bit_length(), width).index_select(0, positions)


@functools.lru_cache(32)
def _sinusoid_table(count: int, width: int) -> Tensor:
    return _sinusoids(torch.arange(count), width, torch.float64).float()


def _sinusoids(positions: Tensor, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    steps = torch.arange(0, width, 2, dtype=dtype, device=positions.device)
    rates = (steps * (-math.log(10000) / width)).exp()
    angles = positions[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def relative_buckets(buckets: int, distance: int, causal: bool) -> Tensor:
    """The bucket of each key from `distance` places before its query to `distance` after.

    Half of a direction's buckets hold one distance each, and the rest grow geometrically.
    """
    offsets = torch.arange(-distance, distance + 1)
    each_way = buckets if causal else buckets // 2
    exact = each_way // 2
    apart = (-offsets).clamp(min=0) if causal else offsets.abs()
    share = (apart.clamp(min=exact) / exact).log() / math.log(distance / exact)
    far = (exact + (share * (each_way - exact)).long()).clamp(max=each_way - 1)
    return torch.where(apart < exact, apart, far) + (0 if causal else each_way * (offsets > 0))
