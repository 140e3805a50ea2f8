"""The fast vocoder. A network restores each frame's magnitudes, and their slopes give the phases.

It works at the rate of the frames, and needs no discriminator, so it learns in minutes.
"""

import math
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.audio.griffin_lim import griffin_lim, rough_log_magnitudes
from s2s.audio.mel import SILENCE, MelSettings
from s2s.models.vocoders.trained import MARGIN, TrainedVocoder
from s2s.models.voice.fast import ConvNext
from s2s.ops import Packed

QUIETEST = 1e-4
"""A magnitude, about that of the rounding noise of 16-bit samples."""
LOUD_WEIGHT = 4.0
"""Of the error of the magnitudes' square roots, beside that of their logarithms."""
_DECIBELS = 20 / math.log(10)


class FourierConfig(MelSettings):
    layers: int = Field(ge=1)
    """Blocks over the frames."""
    width: int = Field(ge=2)
    """The size of each frame in them."""
    kernel: int = Field(7, ge=1)
    """How many frames each block's convolution spans."""
    iterations: int = Field(2, ge=0)
    """Steps of Griffin-Lim that follow, which bring the samples' spectrum nearer the one meant."""


class FourierVocoder(TrainedVocoder):
    Config = FourierConfig
    presets: ClassVar = {
        "vocoder-tiny": {"layers": 2, "width": 64},
        "vocoder-small": {"layers": 4, "width": 192},
        "vocoder-base": {"layers": 8, "width": 384},
    }
    config: FourierConfig
    excerpt = excerpts = excerpt_cost = 32

    def __init__(self, config: FourierConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        width = config.width
        self.input = nn.Linear(config.bands, width)
        self.layers: Any = nn.ModuleList(
            ConvNext(width, 3 * width, config.kernel) for _ in range(config.layers)
        )
        for layer in self.layers:  # A frame's own bands matter most.
            filters: Any = layer.filters
            filters.data.mul_(0.3)[config.kernel // 2] += 1
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, config.window // 2 + 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The plain loss is an excerpt's mean error in decibels."""
        mel = self.mel
        spectrum = mel.spectrum(samples)[:, MARGIN:-MARGIN].flatten(0, 1)
        wanted = (spectrum.real.square() + spectrum.imag.square()).sqrt_()
        offsets = torch.arange(len(samples) + 1) * (len(wanted) // len(samples))
        logs = self.log_magnitudes(Packed(mel.frames(wanted @ mel.filters), offsets))
        error = F.l1_loss(logs, wanted.clamp(min=QUIETEST).log_()) * len(samples)
        loud = F.l1_loss((logs / 2).exp(), wanted.sqrt()) * len(samples)
        return error + LOUD_WEIGHT * loud, error.detach() * _DECIBELS

    def log_magnitudes(self, mels: Packed) -> Tensor:
        """[frames, bins]: a correction to the filters' pseudo-inverse."""
        operations, frames = ops.active(), mels.values.clamp(min=SILENCE)
        x = operations.project(frames, self.input)
        for layer in self.layers:
            x = layer(x, mels.offsets, self.dropout_now)
        first = rough_log_magnitudes(self.mel, frames)
        return operations.project(x, self.output, norm=self.norm, residual=first)

    def waveforms(self, mels: Packed, seed: int = 0) -> list[Tensor]:
        clips = mels.split(self.log_magnitudes(mels))
        return [griffin_lim(self.mel, logs, seed, self.config.iterations) for logs in clips]
