"""WaveNet (van den Oord et al. 2016): dilated causal convolutions that predict each next sample.

A layer is written once. Training gives it all its earlier inputs by shifting them, and generation
from a queue (Paine et al. 2016), so that a sample costs one row in each layer.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchaudio.functional import mu_law_decoding, mu_law_encoding

from s2s import ops
from s2s.audio.mel import MelSettings
from s2s.models.network import Block
from s2s.models.speech.frames import centred, windows
from s2s.models.vocoders.trained import MARGIN, TrainedVocoder
from s2s.ops import Packed

LEVELS = 256
SILENT = LEVELS // 2
CONTEXT = 3
"""The frames that a condition is made from."""
LEAD = 4
"""The frames by which a piece starts early. It settles for half of them, and then fades in."""
MOST_ROWS = 512


class WaveNetConfig(MelSettings):
    cycles: int = Field(ge=1)
    """How many times the dilations start again from 1."""
    cycle_layers: int = Field(ge=1, le=12)
    """Layers in each cycle. Each doubles the dilation."""
    channels: int = Field(ge=1)
    """Of the residual path, and of the gates."""
    skip_channels: int = Field(ge=1)
    """Of the sum that the output layers read."""
    condition: int = Field(ge=1)
    """The size of what each layer is told of the frames."""
    piece: int = Field(40, ge=0)
    """Speech is made in pieces of so many frames, side by side, which is faster. 0 is whole."""


class Gated(Block):
    def __init__(self, config: WaveNetConfig, dilation: int) -> None:
        super().__init__()
        channels, self.dilation = config.channels, dilation
        self.input = nn.Linear(2 * channels + config.condition, 2 * channels)
        self.output = nn.Linear(channels, channels + config.skip_channels)
        self._parts = self.input, self.output  # A module finds its children slowly.

    def compute(self, state: Tensor, now: Tensor, earlier: Tensor, condition: Tensor) -> Tensor:
        """A `state` is the residual path, which is `now`, beside the sum of the skips."""
        project, (input, output) = ops.active().project, self._parts
        signal, gate = project(torch.cat([now, earlier, condition], dim=1), input).chunk(2, dim=1)
        return project(signal.tanh() * gate.sigmoid(), output, residual=state)


class WaveNet(TrainedVocoder):
    Config = WaveNetConfig
    presets: ClassVar = {
        "wavenet-tiny": {"cycles": 1, "cycle_layers": 8, "channels": 32}
        | {"skip_channels": 32, "condition": 32},
        "wavenet-base": {"cycles": 3, "cycle_layers": 10, "channels": 256}
        | {"skip_channels": 256, "condition": 80},
    }
    config: WaveNetConfig

    def __init__(self, config: WaveNetConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        dilations, skips = [2**n for n in range(config.cycle_layers)], config.skip_channels
        self.excerpt = max(-(-3 * config.cycles * sum(dilations) // config.hop), 4)
        activations = 10 * config.channels * config.cycles * config.cycle_layers
        self.excerpts, self.excerpt_cost = 8, 1 + self.excerpt * config.hop * activations // 40_000
        self.conditioner = nn.Linear(CONTEXT * config.bands, config.condition)
        self.embedding = nn.Embedding(LEVELS, config.channels)
        self.layers: Any = nn.ModuleList(Gated(config, each) for each in dilations * config.cycles)
        self.norm, self.hidden = nn.LayerNorm(skips), nn.Linear(skips, 2 * skips)
        self.output = nn.Linear(2 * skips, LEVELS)
        # Levels that are near start out alike, which the network would be slow to find.
        self.embedding.weight.data = _cosines(config.channels)
        self.output.weight.data = _cosines(2 * skips) / (2 * skips)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """An excerpt's loss is its mean cross-entropy, in nats."""
        margin = MARGIN * self.config.hop
        mels = self.mel(samples)[:, MARGIN : 1 - MARGIN]
        levels = mu_law_encoding(samples[:, margin:-margin].clamp(-1, 1), LEVELS)
        conditions = self.conditions(Packed.joining(list(mels))).unflatten(0, mels.shape[:2])
        loss, plain = ops.active().output_loss(
            self.read(levels, conditions),
            self.output.weight,
            self.output.bias,
            levels.flatten(),
            0.0,
        )
        return loss / levels.shape[1], plain / levels.shape[1]

    def conditions(self, mels: Packed) -> Tensor:
        """[frames, condition]. A sample's lies between those of the frames around it."""
        around = windows(mels, CONTEXT, padding=centred(CONTEXT)).values
        return ops.active().project(around, self.conditioner)

    def read(self, levels: Tensor, conditions: Tensor) -> Tensor:
        """The features that predict all [rows, frames * hop] levels, in one parallel pass.

        `conditions` is [rows, frames + 1, condition].
        """
        hop = self.config.hop
        shares = (torch.arange(hop, device=levels.device) / hop)[:, None]
        between = torch.lerp(conditions[:, :-1, None], conditions[:, 1:, None], shares)

        def shifted(layer: Gated, x: Tensor) -> Tensor:
            padded = F.pad(x.unflatten(0, levels.shape), (0, 0, layer.dilation, 0))
            return padded[:, : levels.shape[1]].flatten(0, 1)

        previous = F.pad(levels[:, :-1], (1, 0), value=SILENT)
        return self._features(previous.flatten(), between.flatten(0, 2), shifted)

    def generate(self, conditions: Tensor, choose: Callable[[int, Tensor], Tensor]) -> Tensor:
        """The levels that `read` takes, which `choose` picks from each step's logits."""
        (rows, frames, _), hop, output = conditions.shape, self.config.hop, self.output
        zeros = conditions.new_zeros(rows, self.config.channels)
        queues = {layer: deque([zeros] * layer.dilation) for layer in self.layers}

        def queued(layer: Gated, x: Tensor) -> Tensor:
            queues[layer].append(x)
            return queues[layer].popleft()

        levels = torch.full(((frames - 1) * hop + 1, rows), SILENT, device=conditions.device)
        for step in range(len(levels) - 1):
            frame, part = divmod(step, hop)
            between = torch.lerp(conditions[:, frame], conditions[:, frame + 1], part / hop)
            features = self._features(levels[step], between, queued)
            levels[step + 1] = choose(step, ops.active().project(features, output))
        return levels[1:].T

    def waveforms(self, mels: Packed, seed: int = 0) -> list[Tensor]:
        hop, size = self.config.hop, self.config.piece or len(mels.values)
        clips, pieces = [], []
        for own in mels.split(self.conditions(mels)):
            draws = torch.rand(len(own) * hop, generator=torch.Generator().manual_seed(seed))
            clips.append(clip := own.new_zeros(len(draws)))
            own, draws = torch.cat([own, own[-1:]]), draws.to(own.device)
            for start in range(0, len(own) - 1, size):
                first, stop = max(start - LEAD, 0), start + size
                span, lead = slice(first * hop, stop * hop), (start - first) * hop
                pieces.append((own[first : stop + 1], draws[span], clip[span], lead))
        for at in range(0, len(pieces), MOST_ROWS):
            conditions, all_draws, places, leads = zip(*pieces[at : at + MOST_ROWS], strict=True)
            made = self._sample(pad_sequence(list(conditions), True), pad_sequence(list(all_draws)))
            for samples, place, lead in zip(made, places, leads, strict=True):
                _fade_in(place, samples[: len(place)], lead)
        return clips

    def _sample(self, conditions: Tensor, draws: Tensor) -> Tensor:
        """`draws` is [samples, rows], and even between 0 and 1."""

        def choose(step: int, logits: Tensor) -> Tensor:
            below = logits.softmax(1).cumsum(1)
            return torch.searchsorted(below, draws[step, :, None])[:, 0].clamp_(max=LEVELS - 1)

        return mu_law_decoding(self.generate(conditions, choose), LEVELS)

    def _features(
        self, previous: Tensor, condition: Tensor, earlier: Callable[[Gated, Tensor], Tensor]
    ) -> Tensor:
        channels = self.config.channels
        state = F.pad(self.embedding(previous), (0, self.config.skip_channels))
        for layer in self.layers:
            now = state[:, :channels]
            state = layer(state, now, earlier(layer, now), condition)
        skips = state[:, channels:].contiguous()
        return ops.active().project(skips, self.hidden, norm=self.norm, activation="relu")


def _cosines(size: int) -> Tensor:
    """[LEVELS, size], of which the later columns change faster."""
    rates = torch.linspace(1, min(size, 16), size)
    return torch.cos(math.pi * rates * (torch.arange(LEVELS)[:, None] + 0.5) / LEVELS)


def _fade_in(place: Tensor, samples: Tensor, lead: int) -> None:
    """The two sides of a join are unrelated, so it is their powers that add up to 1."""
    places = torch.arange(len(place), device=place.device)
    share = (2 * (places + 1) / max(lead, 1) - 1).clamp(0, 1)
    place.copy_(place * (1 - share).sqrt() + samples * share.sqrt())
