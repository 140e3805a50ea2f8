"""A convolution over time and frequency, with which most families begin."""

import torch.nn.functional as F
from torch import Tensor, nn

from s2s.models.speech.frames import FrameBlock, centred, windows
from s2s.models.speech.past import Past
from s2s.ops import Packed


class Spectral(FrameBlock):
    """A frame is [bands, channels], flattened. Sizes and strides are (time, frequency)."""

    def __init__(
        self,
        bands: int,
        channels: tuple[int, int],
        size: tuple[int, int],
        stride: tuple[int, int],
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.size, self.stride, self.inputs = size, stride, channels[0]
        self.padding = (size[0] - stride[0], 0) if causal else centred(size[0])
        self.bands = -(-bands // stride[1])
        """Of its output."""
        self.filters = nn.Linear(size[0] * size[1] * channels[0], channels[1])

    def compute(
        self, values: Tensor, offsets: Tensor, past: Past | None = None
    ) -> tuple[Tensor, Tensor]:
        size, stride = self.size, self.stride
        if past:
            taken = Packed(past.windows(self, values, size[0], stride[0]), offsets)
        else:
            taken = windows(Packed(values, offsets), size[0], stride[0], self.padding)
        # Both are channels-last in memory.
        x = taken.values.unflatten(1, (size[0], -1, self.inputs)).permute(0, 3, 1, 2)
        filters = self.filters.weight.unflatten(1, (*size, self.inputs)).permute(0, 3, 1, 2)
        y = F.conv2d(x, filters, self.filters.bias, (1, stride[1]), (0, size[1] // 2))
        return y.relu_().permute(0, 2, 3, 1).flatten(1), taken.offsets
