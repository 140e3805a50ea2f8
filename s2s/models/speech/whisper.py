"""Whisper (Radford et al. 2023): two convolutions over 30 s of frames, then the Transformer."""

from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.audio.settings import FeatureSettings
from s2s.models.network import Block
from s2s.models.speech.strided import strided_windows
from s2s.models.transformer import Transformer, TransformerConfig
from s2s.models.transformer.layers import Stack
from s2s.ops import Packed


class WhisperConfig(FeatureSettings, TransformerConfig):
    source_positions: int = Field(1500, ge=1)
    """How many encoded frames a window has."""


class Heard(NamedTuple):
    """An encoded window."""

    values: Tensor
    rows: Tensor
    """For each of its encoded frames, the row of `values` that stands for it."""


class Front(Block):
    """Each window's frames to half as many."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(3 * bands, width), nn.Linear(3 * width, width)

    def compute(self, frames: Tensor, lengths: list[int]) -> Tensor:
        return torch.cat(list(map(self.convolve, frames.split(lengths))))

    def convolve(self, x: Tensor) -> Tensor:
        for filters, stride in ((self.first, 1), (self.second, 2)):
            windows = strided_windows(F.pad(x, (0, 0, 1, 1)), 3, stride)
            x = ops.active().project(windows, filters, activation="gelu")
        return x


class Whisper(Transformer):
    """The decoder's sources are windows that `listen` has encoded."""

    Config = WhisperConfig
    presets: ClassVar = {}
    made_for = "audio"
    stride = 2
    frozen = ("encoder.positions.*",)  # They are sinusoids.
    config: WhisperConfig
    encoder: Stack

    def __init__(self, config: WhisperConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.front = Front(config.bands, config.width)

    def new_encoder(self) -> Stack:
        positions = {"max_positions": self.config.source_positions}
        return Stack(self.config.model_copy(update=positions), causal=False)

    def listen(self, frames: Packed) -> Packed:
        """[encoded frames, width] from [frames, bands]."""
        values = self.front(frames.values, frames.lengths.tolist())
        heard = Packed(values, frames.offsets // self.stride)
        return Packed(self.encoder.read(heard, heard.positions(), self.dropout_now), heard.offsets)

    def listen_thinly(self, frames: Tensor, kept: int, step: int) -> Heard:
        """Nearly `listen`, for one window that is all padding after `kept` encoded frames.

        One frame stands for each `step` of those, and is attended to that many times.
        """
        inner, count = self.config.attention_width, self.config.source_positions
        places = torch.arange(count, device=frames.device)
        middles = (places - (places - kept) % step + step // 2).clamp(max=count - 1)
        positions, rows = places.where(places < kept, middles).unique(return_inverse=True)
        offsets = torch.tensor([0, len(positions)]), torch.tensor([0, count])

        def attend(number: int, projected: Tensor) -> Tensor:
            queries, memory = projected.split([inner, 2 * inner], dim=1)
            memory = memory.index_select(0, rows)
            return ops.active().attend(queries, memory, *offsets, self.config.heads)

        heard = self.front.convolve(frames[: self.stride * (kept + 2)])[positions.clamp(max=kept)]
        return Heard(self.encoder(heard, positions, 0.0, attend), rows)

    def read_source(self, sources: Packed) -> Tensor:
        return sources.values

    def longest_output(self, source_length: int) -> int:
        return self.config.max_positions
