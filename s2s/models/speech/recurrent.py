"""Convolutions and then recurrent layers, with CTC: DeepSpeech2 (Amodei et al. 2016) and DeepASR.

Layer norm stands in for batch norm, so that no clip's result depends on another.
"""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.audio.settings import SpectralSettings
from s2s.models.rnn.cells import Cell, read_each_way
from s2s.models.rnn.steps import Steps
from s2s.models.speech.acoustic import Acoustic
from s2s.models.speech.convolutional import Convolution
from s2s.models.speech.past import Past
from s2s.models.speech.spectral import Spectral
from s2s.ops import Packed
from s2s.ops.recurrence import CellKind
from s2s.store.settings import Sizes


class RecurrentConfig(SpectralSettings):
    convolutions: Literal["1d", "2d"]
    """Over time alone, or over frequency too."""
    strides: Sizes = Field(min_length=1)
    """Over time, for each convolution."""
    kernel: int = Field(11, ge=1)
    """The frames that each one spans."""
    band_kernel: int = Field(41, ge=1)
    """The bands that the first 2-D one spans. Each halves them, and the next spans half."""
    channels: int = Field(ge=1)
    """Of each convolution."""
    cell: CellKind
    """The kind of recurrent layer."""
    layers: int = Field(ge=1)
    """Recurrent layers."""
    hidden: int = Field(ge=1)
    """The size of each one's state."""
    projection: int = Field(0, ge=0)
    """Unless it is 0, a layer's output is cut down to this size, and fed back so (Sak 2014)."""
    bidirectional: bool
    """Whether each layer also reads backwards. The two outputs are summed."""


_DEEPSPEECH = {"convolutions": "2d", "cell": "gru", "bidirectional": True}
_DEEPASR = {"convolutions": "1d", "cell": "lstm", "bidirectional": False, "bands": 40}


class Recurrent(Acoustic):
    Config = RecurrentConfig
    presets: ClassVar = {
        "deepspeech2": _DEEPSPEECH
        | {"features": "spectrogram", "window_ms": 20, "strides": [2, 1], "channels": 32}
        | {"layers": 5, "hidden": 800},
        "deepasr": _DEEPASR
        | {"strides": [3], "channels": 1024, "layers": 5, "hidden": 1024, "projection": 512},
        "deepspeech2-tiny": _DEEPSPEECH
        | {"strides": [2, 2], "kernel": 5, "band_kernel": 7, "channels": 16, "bands": 64}
        | {"layers": 2, "hidden": 160},
        "deepasr-tiny": _DEEPASR
        | {"strides": [2, 2], "channels": 128, "layers": 2, "hidden": 256, "projection": 128},
    }
    config: RecurrentConfig

    def __init__(self, config: RecurrentConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        flat, self.stride = config.convolutions == "1d", 1
        bands, channels = (1, config.frame_size) if flat else (config.frame_size, 1)
        self.front: Any = nn.ModuleList()
        for number, stride in enumerate(config.strides):
            if flat:
                layer: Any = Convolution(channels, config.channels, config.kernel, stride=stride)
            else:
                size = config.kernel, config.band_kernel >> number | 1
                layer = Spectral(bands, (channels, config.channels), size, (stride, 2))
                bands = layer.bands
            self.front.append(layer)
            channels, self.stride = config.channels, self.stride * stride
        width = config.projection or config.hidden
        sizes = [bands * channels] + [width] * (config.layers - 1)
        self.norms: Any = nn.ModuleList(nn.LayerNorm(size) for size in [*sizes, width])
        self.layers: Any = nn.ModuleList(
            nn.ModuleList(
                Cell(config.cell, config.hidden, inputs=size, projection=config.projection)
                for _ in range(1 + config.bidirectional)
            )
            for size in sizes
        )
        self.output = nn.Linear(width, vocab_size)

    def encode(self, frames: Packed, past: Past | None = None) -> Packed:
        operations, dropout = ops.active(), self.dropout_now
        for layer in self.front:
            frames = layer(frames) if isinstance(layer, Spectral) else layer(frames, dropout)
        ways = [Steps.of(frames, backwards) for backwards in (False, True)[: len(self.layers[0])]]
        x = frames.values
        for number, cells in enumerate(self.layers):
            outputs = read_each_way(cells, ways, operations.normalize(x, self.norms[number]))
            y = operations.dropout(torch.stack(outputs).sum(0), dropout)
            x = x + y if number else y
        return Packed(operations.normalize(x, self.norms[-1]), frames.offsets)

    def stacked_weights(self) -> dict[Tensor, int]:
        cells = [cell for both in self.layers for cell in both]
        return {weight: count for cell in cells for weight, count in cell.gate_weights().items()}
