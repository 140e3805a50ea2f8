"""Stacks of convolutions over time, with CTC: Wave2Letter+, Jasper (Li et al. 2019) and QuartzNet
(Kriman et al. 2020).

Layer norm stands in for batch norm, so that no clip's result depends on another.
"""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from s2s import ops
from s2s.audio.settings import SpectralSettings
from s2s.models.speech.acoustic import Acoustic
from s2s.models.speech.frames import FrameBlock, centred, new_filters, windows
from s2s.models.speech.past import Past
from s2s.ops import Packed
from s2s.store.settings import Sizes


class ConvolutionalConfig(SpectralSettings):
    widths: Sizes = Field(min_length=1)
    """The channels of each group of blocks."""
    kernels: Sizes = Field(min_length=1)
    """The frames that each group's convolutions span."""
    blocks: int = Field(ge=1)
    """In each group."""
    repeats: int = Field(ge=1)
    """Convolutions in each block."""
    separable: bool = False
    """Whether a convolution is one over time for each channel, and then one over the channels."""
    residual: Literal["none", "block", "dense"] = "block"
    """What is added to a block's last convolution: its input, or that of every block so far."""
    stride: int = Field(2, ge=1, le=8)
    """Of the convolution before the blocks."""
    last_kernel: int = Field(ge=1)
    """Of the convolution after them, which is dilated by 2 unless it is separable."""
    last_widths: Sizes = Field(min_length=2, max_length=2)
    """The channels of that one, and of a pointwise one that follows it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.widths) != len(self.kernels):
            raise ValueError("model.widths and model.kernels must be lists of one length")
        return self


class Convolution(FrameBlock):
    """A convolution, its norm, anything `added`, ReLU and dropout."""

    def __init__(
        self, inputs: int, outputs: int, size: int, separable: bool = False, **spacing: int
    ) -> None:
        super().__init__()
        self.size, self.spacing = size, spacing
        self.filters = new_filters(size, inputs) if separable else None
        self.linear = nn.Linear(inputs * (1 if separable else size), outputs, bias=False)
        self.norm = nn.LayerNorm(outputs)

    def compute(
        self, x: Tensor, offsets: Tensor, dropout: float, added: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        operations, padding = ops.active(), centred(self.size, self.spacing.get("dilation", 1))
        if self.filters is not None:
            x = operations.convolve(x, offsets, self.filters[:, 0], padding[0])
        elif self.size > 1:
            taken = windows(Packed(x, offsets), self.size, padding=padding, **self.spacing)
            x, offsets = taken.values, taken.offsets
        y = operations.normalize(operations.project(x, self.linear), self.norm)
        y = y if added is None else y + added
        return operations.dropout(y.relu(), dropout), offsets


class Repeated(nn.Module):
    """A block. `sources` are the widths of what its residual connections bring."""

    def __init__(
        self, config: ConvolutionalConfig, inputs: int, width: int, size: int, sources: list[int]
    ) -> None:
        super().__init__()
        sizes = [inputs] + [width] * (config.repeats - 1)
        self.layers: Any = nn.ModuleList(
            Convolution(each, width, size, config.separable) for each in sizes
        )
        self.residuals: Any = nn.ModuleList(nn.Linear(each, width, bias=False) for each in sources)
        self.residual_norm = nn.LayerNorm(width) if sources else None

    def forward(self, x: Tensor, offsets: Tensor, sources: list[Tensor], dropout: float) -> Tensor:
        operations, frames, added = ops.active(), Packed(x, offsets), None
        for source, linear in zip(sources, self.residuals, strict=True):
            added = operations.project(source, linear, residual=added)
        if added is not None and self.residual_norm:
            added = operations.normalize(added, self.residual_norm)
        for layer in self.layers[:-1]:
            frames = layer(frames, dropout)
        return self.layers[-1](frames, dropout, added).values


_WIDE = {"widths": [256, 384, 512, 640, 768], "kernels": [11, 13, 17, 21, 25], "bands": 64}
_WIDE |= {"last_kernel": 29, "last_widths": [896, 1024]}
_NARROW = {"widths": [128, 128, 128], "kernels": [7, 5, 5], "bands": 64, "stride": 4, "blocks": 1}
_NARROW |= {"last_kernel": 5, "last_widths": [128, 256]}
_QUARTZ = {"widths": [256, 256, 512, 512, 512], "kernels": [33, 39, 51, 63, 75], "bands": 64}
_QUARTZ |= {"last_kernel": 87, "last_widths": [512, 1024], "separable": True}


class Convolutional(Acoustic):
    Config = ConvolutionalConfig
    presets: ClassVar = {
        "wave2letter": _WIDE | {"blocks": 3, "repeats": 1, "residual": "none"},
        "jasper": _WIDE | {"blocks": 2, "repeats": 5, "residual": "dense"},
        "quartznet": _QUARTZ | {"blocks": 3, "repeats": 5},
        "wave2letter-tiny": _NARROW | {"repeats": 1, "residual": "none"},
        "jasper-tiny": _NARROW | {"repeats": 2, "residual": "dense"},
        "quartznet-tiny": _NARROW
        | {"widths": [192] * 3, "kernels": [9, 11, 13], "repeats": 3, "separable": True},
    }
    config: ConvolutionalConfig

    def __init__(self, config: ConvolutionalConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.stride, widths = config.stride, [config.widths[0]]
        first_size = max(min(config.kernels[0], 11), 2 * config.stride - 1)
        self.first = Convolution(config.frame_size, widths[0], first_size, stride=config.stride)
        self.blocks: Any = nn.ModuleList()
        for width, size in zip(config.widths, config.kernels, strict=True):
            for _ in range(config.blocks):
                self.blocks.append(Repeated(config, widths[-1], width, size, self._sources(widths)))
                widths.append(width)
        wide, widest = config.last_widths
        spacing = {} if config.separable else {"dilation": 2}
        self.last = Convolution(widths[-1], wide, config.last_kernel, config.separable, **spacing)
        self.pointwise = Convolution(wide, widest, 1)
        self.output = nn.Linear(widest, vocab_size)

    def encode(self, frames: Packed, past: Past | None = None) -> Packed:
        dropout = self.dropout_now
        x, inputs = self.first(frames, dropout), []
        for block in self.blocks:
            inputs.append(x.values)
            x = Packed(block(x.values, x.offsets, self._sources(inputs), dropout), x.offsets)
        return self.pointwise(self.last(x, dropout), dropout)

    def _sources(self, inputs: list[Any]) -> list[Any]:
        return {"none": [], "block": inputs[-1:], "dense": inputs[:]}[self.config.residual]
