"""The Conformer (Gulati et al. 2020), with CTC, and an attention decoder if it is given layers.

Attention knows distance from fixed slopes (ALiBi, Press et al. 2022), which hold at any length.
Layer norm stands in for batch norm, so that no clip's result depends on another.
"""

import math
from functools import cache, partial
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from s2s import ops
from s2s.audio.settings import SpectralSettings
from s2s.models.network import Block
from s2s.models.speech.acoustic import Acoustic
from s2s.models.speech.frames import new_filters
from s2s.models.speech.past import Past
from s2s.models.speech.spectral import Spectral
from s2s.models.transformer import Transformer
from s2s.models.transformer.config import TransformerConfig
from s2s.models.transformer.layers import Sublayer
from s2s.ops import Packed
from s2s.ops.reference import HIDDEN, Activation


class ConformerConfig(SpectralSettings):
    layers: int = Field(ge=1)
    """Conformer blocks."""
    width: int = Field(ge=2, multiple_of=2)
    """The size of each encoded frame."""
    heads: int = Field(ge=1)
    """Attention heads."""
    feed_forward: int = Field(ge=1)
    """The inner size of the two feed-forward sublayers of each block."""
    activation: Activation = "relu"
    """Their function."""
    kernel: int = Field(15, ge=1)
    """How many encoded frames each block's convolution spans."""
    channels: int = Field(32, ge=1)
    """Of the convolutions that come first, each of which halves time and frequency."""
    halvings: int = Field(2, ge=1, le=3)
    """How many of those there are. With 2, an encoded frame is 40 ms."""
    context: int = Field(64, ge=1)
    """Attention tells this many distances apart, and in streaming it sees no further back."""
    streaming: bool = False
    """Whether no frame sees those after it."""
    decoder_layers: int = Field(0, ge=0)
    """Of an attention decoder, which trains with CTC and rescores its n-best (Kim et al. 2017)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        if self.streaming and self.normalize not in ("running", "none"):
            raise ValueError("a stream has no whole utterance; add --set model.normalize=running")
        return self

    @property
    def transformer(self) -> TransformerConfig:
        shared = self.model_dump(include={"width", "heads", "feed_forward", "activation"})
        return TransformerConfig(
            encoder_layers=self.layers, decoder_layers=self.decoder_layers or 1, **shared
        )


def _preset(layers: int, width: int, heads: int, channels: int, **more: Any) -> dict[str, Any]:
    sizes = {"layers": layers, "width": width, "heads": heads, "feed_forward": 4 * width}
    return sizes | {"channels": channels} | more


_SHALLOW = 4
_STREAMING: dict[str, Any] = {"streaming": True, "normalize": "running"}


class Convolution(Block):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, self.before = config.width, (config.kernel - 1) // (1 if config.streaming else 2)
        self.norm, self.input = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.filters = new_filters(config.kernel, width)
        self.inner_norm, self.output = nn.LayerNorm(width), nn.Linear(width, width)

    def compute(self, x: Tensor, offsets: Tensor, past: Past | None, dropout: float) -> Tensor:
        operations = ops.active()
        y, filters = F.glu(operations.project(x, self.input, norm=self.norm)), self.filters[:, 0]
        if past:
            y = past.convolve(self, y, filters)
        else:
            y = operations.convolve(y, offsets, filters, self.before)
        y = F.silu(operations.normalize(y, self.inner_norm))
        return operations.project(y, self.output, dropout=dropout, residual=x)


class Layer(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        shared, width, hidden = config.transformer, config.width, config.feed_forward
        self.first = Sublayer(shared, hidden, hidden)
        self.attention = Sublayer(shared, 3 * width, width)
        self.convolution = Convolution(config)
        self.second = Sublayer(shared, hidden, hidden)
        self.norm = nn.LayerNorm(width)


class Speller(Transformer):
    """A decoder whose sources are frames that have been encoded already."""

    def new_encoder(self) -> None:
        return None

    def read_source(self, sources: Packed) -> Tensor:
        return sources.values


class Conformer(Acoustic):
    Config = ConformerConfig
    presets: ClassVar = {
        "conformer-tiny": _preset(4, 128, heads=4, channels=32, feed_forward=256),
        "conformer-small": _preset(12, 192, heads=3, channels=32),
        "conformer-base": _preset(16, 256, heads=4, channels=128, kernel=31),
        "conformer-big": _preset(17, 512, heads=8, channels=256, kernel=31),
        "conformer-streaming-tiny": _preset(4, 128, 4, 32, feed_forward=256, **_STREAMING),
        "conformer-streaming": _preset(12, 192, heads=3, channels=32, **_STREAMING),
    }
    config: ConformerConfig

    def __init__(self, config: ConformerConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.stride, self.streams = 2**config.halvings, config.streaming
        self.tail = 32 if config.streaming else 0
        bands, channels = config.frame_size, 1
        self.front: Any = nn.ModuleList()
        for _ in range(config.halvings):
            layer = Spectral(bands, (channels, config.channels), (3, 3), (2, 2), config.streaming)
            self.front.append(layer)
            bands, channels = layer.bands, config.channels
        self.input = nn.Linear(bands * channels, config.width)
        self.input_norm = nn.LayerNorm(config.width)
        self.layers: Any = nn.ModuleList(Layer(config) for _ in range(config.layers))
        # Each block's norm thins out the input by what the block adds, and in a deep stack soon
        # leaves none of it. So there, blocks start by adding less, and change more slowly.
        self.rate_share = min(_SHALLOW / config.layers, 1.0)
        for name, weight in self.layers.named_parameters():
            if ".output." in name:
                weight.data *= self.rate_share
        self.output = nn.Linear(config.width, vocab_size)
        if config.decoder_layers:
            self.speller = Speller(config.transformer, vocab_size)

    def encode(self, frames: Packed, past: Past | None = None) -> Packed:
        for layer in self.front:
            frames = layer(frames, past)
        operations, offsets, dropout = ops.active(), frames.offsets, self.dropout_now
        x = operations.normalize(operations.project(frames.values, self.input), self.input_norm)
        config = self.config
        bias = _distance_bias(config.heads, config.context, self.streams, x.device)

        def attend(layer: Layer, projected: Tensor) -> Tensor:
            queries, new = projected.split([config.width, 2 * config.width], dim=1)
            if past:
                return past.attend(layer, queries, new, config.context, config.heads, bias)
            layout = offsets, offsets, config.heads, config.streaming, bias
            return ops.active().attend(queries, new, *layout)

        for layer in self.layers:
            x = layer.first(x, None, dropout)
            x = layer.attention(x, partial(attend, layer), dropout)
            x = layer.convolution(x, offsets, past, dropout)
            x = operations.normalize(layer.second(x, None, dropout), layer.norm)
        return Packed(x, offsets)


@cache
def _distance_bias(heads: int, context: int, streams: bool, device: torch.device) -> Tensor:
    """A head's slope is from a half down to the inverse of `context`, for each frame."""
    reach = context + 1
    slopes = torch.logspace(-1, -math.log2(reach), heads, base=2)
    bias = -slopes[:, None] * torch.arange(-reach, reach + 1).abs()
    if streams:
        bias[:, 0] = HIDDEN
    return bias.to(device)
