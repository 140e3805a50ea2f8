"""The windows of one sequence, with no copy."""

import torch
from torch import Tensor


def strided_windows(frames: Tensor, size: int, stride: int) -> Tensor:
    """As `frames.windows`, with no padding. Outside autograd its rows overlap in memory."""
    rows = frames.contiguous().unfold(0, size, stride).mT.flatten(1)
    return rows.contiguous() if torch.is_grad_enabled() else rows
