"""Operations along time on packed frames."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from s2s.models.network import Block
from s2s.ops import Packed


class FrameBlock(Block):
    """Takes and gives packed frames. `compute` has their two tensors, as ZeRO-3 sees no others."""

    def __call__(self, frames: Packed, *arguments: Any) -> Packed:
        return Packed(*super().__call__(frames.values, frames.offsets, *arguments))


def windows(
    frames: Packed, size: int, stride: int = 1, padding: tuple[int, int] = (0, 0), dilation: int = 1
) -> Packed:
    """[windows, size * width]: the frames of each window side by side, earliest first.

    A projection of these is a convolution. `padding` is the frames of zeros before and after.
    """
    starts, lengths = frames.offsets[:-1].numpy(), frames.lengths.numpy()
    span = dilation * (size - 1) + 1
    counts = np.maximum((lengths + sum(padding) - span) // stride + 1, 0)
    offsets = np.concatenate([[0], counts.cumsum()])
    numbers = np.arange(offsets[-1]) - offsets[:-1].repeat(counts)
    places = (numbers * stride - padding[0])[:, None] + np.arange(0, span, dilation)
    inside = (places >= 0) & (places < lengths.repeat(counts)[:, None])
    rows = np.where(inside, places + starts.repeat(counts)[:, None], len(frames.values))
    values = F.pad(frames.values, (0, 0, 0, 1)) if any(padding) else frames.values
    taken = values.index_select(0, torch.from_numpy(rows.ravel()).to(values.device))
    return Packed(taken.view(len(rows), size * values.shape[1]), torch.from_numpy(offsets))


def centred(size: int, dilation: int = 1) -> tuple[int, int]:
    """The padding with which n frames give n / stride windows, rounded up."""
    spare = dilation * (size - 1)
    return spare // 2, spare - spare // 2


def new_filters(taps: int, channels: int) -> nn.Parameter:
    """[taps, 1, channels], for `ops.convolve`. It is no matrix, which Muon would take it for."""
    filters = nn.Parameter(torch.empty(taps, 1, channels))
    nn.init.uniform_(filters, -(taps**-0.5), taps**-0.5)
    return filters
