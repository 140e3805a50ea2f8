"""wav2vec 2.0 (Baevski et al. 2020) and HuBERT: convolutions over samples, then a Transformer."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.audio.settings import FeatureSettings
from s2s.models.network import Block
from s2s.models.speech.acoustic import Acoustic
from s2s.models.speech.past import Past
from s2s.models.speech.strided import strided_windows
from s2s.models.transformer.config import TransformerConfig
from s2s.models.transformer.layers import Stack
from s2s.ops import Packed
from s2s.ops.reference import ACTIVATIONS, Activation
from s2s.store.settings import Sizes

PIECE = 48
"""The convolutions make this many frames at a time, so that their activations stay in cache."""


class Wav2Vec2Config(FeatureSettings):
    layers: int = Field(ge=1)
    """Transformer layers."""
    width: int = Field(ge=2, multiple_of=2)
    """The size of each encoded frame."""
    heads: int = Field(ge=1)
    """Attention heads."""
    feed_forward: int = Field(ge=1)
    """The inner size of the feed-forward sublayers."""
    activation: Activation
    """Their function."""
    norm_place: Literal["before", "after"]
    """Before each sublayer and at the end, or at the start and after each residual sum."""
    norm_epsilon: float = Field(gt=0)
    """Added to the variance, in the norms after the convolutions."""
    channels: Sizes
    """Of each convolution over the samples."""
    kernels: Sizes
    """How many of its input frames each one spans."""
    strides: Sizes
    """How many it moves by."""
    front_activation: Activation
    """The function of every convolution."""
    front_bias: bool
    """Whether those over the samples have biases."""
    front_norm: Literal["group", "layer"]
    """The first one's channels are each normalised over the clip, or every frame of every one."""
    input_norm: bool
    """Whether a norm follows the last."""
    position_kernel: int = Field(ge=1)
    """How many encoded frames the convolution spans that tells positions."""
    position_groups: int = Field(ge=1)
    """It mixes channels only within each of this many groups."""

    @property
    def transformer(self) -> TransformerConfig:
        shared = self.model_dump(include=set(TransformerConfig.model_fields))
        return TransformerConfig(
            encoder_layers=self.layers,
            decoder_layers=1,
            embedding_norm=self.norm_place == "after",
            **shared,
        )


class Front(Block):
    """Each clip's samples to its frames."""

    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        self.config, channels = config, config.channels
        shapes = zip(config.kernels, (1, *channels[:-1]), channels, strict=True)
        self.filters: Any = nn.ModuleList(
            nn.Linear(taps * inputs, outputs, config.front_bias) for taps, inputs, outputs in shapes
        )
        normed = channels if config.front_norm == "layer" else channels[:1]
        self.norms: Any = nn.ModuleList(map(nn.LayerNorm, normed))
        self.stride = math.prod(config.strides)
        self.span = 1 + sum(
            (taps - 1) * math.prod(config.strides[:n]) for n, taps in enumerate(config.kernels)
        )
        """The samples that a frame depends on."""

    def compute(self, samples: Tensor, lengths: list[int]) -> Tensor:
        learns = torch.is_grad_enabled() and any(p.requires_grad for p in self.parameters())
        with torch.set_grad_enabled(learns):
            return torch.cat(list(map(self._frames, samples.split(lengths))))

    def _frames(self, samples: Tensor) -> Tensor:
        config, first = self.config, self.filters[0]
        samples = F.pad(samples, (0, 0, 0, max(self.span - len(samples), 0)))
        weight, bias = first.weight, first.bias
        if config.front_norm == "group":
            windows = strided_windows(samples, config.kernels[0], config.strides[0])
            weight, bias = self._normalised_filter(windows)
        step, count = PIECE * self.stride, len(samples) - self.span + 1
        pieces = (samples[i : i + step - self.stride + self.span] for i in range(0, count, step))
        return torch.cat([self._convolve(piece, weight, bias) for piece in pieces])

    def _normalised_filter(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The first filter with its norm folded in, from the mean and covariance of its inputs."""
        norm, weight, x = self.norms[0], self.filters[0].weight.double(), windows.double()
        centred = x - (mean := x.mean(0))
        variances = (weight @ (centred.T @ centred / len(x)) * weight).sum(1)
        weight = weight * (norm.weight * (variances + norm.eps).rsqrt())[:, None]
        return weight.float(), (norm.bias - weight @ mean).float()

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        config, operations = self.config, ops.active()
        activation, each_normed = config.front_activation, config.front_norm == "layer"
        fused = None if each_normed else activation
        for n, filters in enumerate(self.filters):
            x = strided_windows(x, config.kernels[n], config.strides[n])
            if n:
                x = operations.project(x, filters, activation=fused)
            else:
                x = operations.project_shallow(x, weight, bias, fused)
            if each_normed:  # ZeRO-3 needs every process to call a module equally often.
                norm = self.norms[n]
                x = ACTIVATIONS[activation](F.layer_norm(x, x.shape[1:], norm.weight, norm.bias))
        return x


class Positions(Block):
    """A wide convolution over each clip's frames, as a projection for each group of channels."""

    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        self.config, self.size = config, config.width // config.position_groups
        self.groups: Any = nn.ModuleList(
            nn.Linear(config.position_kernel * self.size, self.size)
            for _ in range(config.position_groups)
        )

    def compute(self, x: Tensor, lengths: list[int]) -> Tensor:
        return x + torch.cat(list(map(self._places, x.split(lengths))))

    def _places(self, x: Tensor) -> Tensor:
        taps, project = self.config.position_kernel, ops.active().project
        parts = F.pad(x, (0, 0, taps // 2, (taps - 1) // 2)).split(self.size, dim=1)
        places = [
            project(strided_windows(part, taps, 1), group, activation=self.config.front_activation)
            for part, group in zip(parts, self.groups, strict=True)
        ]
        return torch.cat(places, dim=1)


class Wav2Vec2(Acoustic):
    Config = Wav2Vec2Config
    presets: ClassVar = {}
    frozen = ("front.*",)
    config: Wav2Vec2Config

    def __init__(self, config: Wav2Vec2Config, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        channels, width = config.channels[-1], config.width
        self.front = Front(config)
        self.stride = self.front.stride
        self.input_norm = nn.LayerNorm(channels, config.norm_epsilon) if config.input_norm else None
        self.input = nn.Linear(channels, width)
        self.positions = Positions(config)
        self.encoder = Stack(config.transformer, causal=False)
        self.output = nn.Linear(width, vocab_size)

    def encode(self, frames: Packed, past: Past | None = None) -> Packed:
        lengths = self.encoded_lengths(frames.lengths.numpy())
        offsets = torch.from_numpy(np.cumsum([0, *lengths]))
        x = self.front(frames.values, frames.lengths.tolist())
        x = ops.active().project(x, self.input, norm=self.input_norm)
        placed = Packed(self.positions(x, lengths.tolist()), offsets)
        return Packed(self.encoder.read(placed, None, self.dropout_now), offsets)

    def encoded_lengths(self, frames: np.ndarray) -> np.ndarray:
        return np.maximum(frames - self.front.span, 0) // self.stride + 1
