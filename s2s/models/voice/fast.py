"""The default voice, which writes all its frames at once, as FastSpeech does (Ren et al. 2019).

An encoder reads the text, each token is repeated for as long as it lasts, and a decoder turns those
into frames. All its layers are convolutions, so it takes a text of any length.
"""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.network import Block
from s2s.models.speech.frames import new_filters, windows
from s2s.models.voice.aligner import Aligner
from s2s.models.voice.harmonics import Harmonics, harmonics_of
from s2s.models.voice.voice import Spoken, Voice, VoiceConfig
from s2s.ops import Packed

DURATION_WEIGHT, PITCH_WEIGHT, ALIGNER_WEIGHT = 0.1, 0.3, 0.3
"""Beside the error of the frames, which has a weight of 1."""
USUAL_FRAMES = 5.0
LONGEST_SECONDS = 2.0
"""That one token may last, at the usual rate."""


class FastVoiceConfig(VoiceConfig):
    encoder_layers: int = Field(ge=1)
    """Blocks over the tokens."""
    decoder_layers: int = Field(ge=1)
    """Blocks over the frames."""
    width: int = Field(ge=2)
    """The size of each encoded token and of each step of the decoder."""
    feed_forward: int = Field(ge=1)
    """The inner size of each block."""
    kernel: int = Field(5, ge=1)
    """How many tokens or steps each block's convolution spans."""
    reduction: int = Field(3, ge=1, le=8)
    """Frames in a step of the decoder."""


def _preset(encoder: int, decoder: int, width: int) -> dict[str, Any]:
    layers = {"encoder_layers": encoder, "decoder_layers": decoder}
    return layers | {"width": width, "feed_forward": 3 * width}


class ConvNext(Block):
    """A filter for each channel, and then a feed-forward sublayer (Liu et al. 2022)."""

    def __init__(self, width: int, feed_forward: int, kernel: int) -> None:
        super().__init__()
        self.filters, self.norm = new_filters(kernel, width), nn.LayerNorm(width)
        self.input, self.output = nn.Linear(width, feed_forward), nn.Linear(feed_forward, width)

    def compute(self, x: Tensor, offsets: Tensor, dropout: float) -> Tensor:
        operations, filters = ops.active(), self.filters[:, 0]
        y = operations.convolve(x, offsets, filters, len(filters) // 2)
        y = operations.project(y, self.input, norm=self.norm, activation="relu", rounded=True)
        return operations.project(y, self.output, dropout=dropout, residual=x)


class Stack(nn.Module):
    def __init__(self, config: FastVoiceConfig, layers: int, outputs: int) -> None:
        super().__init__()
        sizes = config.width, config.feed_forward, config.kernel
        self.layers = nn.ModuleList(ConvNext(*sizes) for _ in range(layers))
        self.norm, self.output = nn.LayerNorm(config.width), nn.Linear(config.width, outputs)

    def run(self, x: Tensor, offsets: Tensor, dropout: float) -> Tensor:
        for layer in self.layers:
            x = layer(x, offsets, dropout)
        return ops.active().project(x, self.output, norm=self.norm)


class FastVoice(Voice):
    Config = FastVoiceConfig
    presets: ClassVar = {
        "voice-tiny": _preset(2, 2, 64),
        "voice-small": _preset(4, 4, 192),
        "voice-base": _preset(6, 8, 384),
    }
    config: FastVoiceConfig
    takes_rate = True

    def __init__(self, config: FastVoiceConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        width, reduction = config.width, config.reduction
        # One more token comes before each text, for the silence there.
        self.embedding = nn.Embedding(vocab_size + 1, width)
        self.speaker_embedding = nn.Embedding(config.speakers, width)
        nn.init.zeros_(self.speaker_embedding.weight)
        self.aligner = Aligner(vocab_size + 1, config.bands)
        self.encoder = Stack(config, config.encoder_layers, width)
        self.timing = Stack(config, 1, 1)
        self.input = nn.Linear(reduction * (width + 2), width)
        # For each frame: its envelope, the depth of its ripple in each band, and its pitch.
        self.decoder = Stack(config, config.decoder_layers, reduction * (2 * config.bands + 1))

    def frames_needed(self, ids: np.ndarray) -> np.ndarray:
        return ids + 1

    def forward(self, ids: Packed, mels: Packed, speakers: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self._started(ids)
        durations, misfit = self.aligner.align(tokens, mels)
        encoded = self._encode(tokens, speakers)
        # Poisson's loss learns the mean. A squared error of logarithms would rush the speech.
        timing = F.poisson_nll_loss(self._log_durations(encoded), durations, reduction="sum")
        timing = timing + (torch.xlogy(durations, durations) - durations).sum()
        envelope, depth, pitch = self._decode(encoded, durations, mels.offsets)
        heard, voiced = self._harmonics.pitches(mels.values)
        ripples = self._harmonics.ripples(torch.where(voiced, heard, pitch.detach()))
        error = (envelope + depth * ripples - mels.values).abs().mean(1).sum()
        off_pitch = ((pitch - heard).abs() * voiced).sum()
        others = DURATION_WEIGHT * timing + PITCH_WEIGHT * off_pitch + ALIGNER_WEIGHT * misfit
        return error + others, error.detach()

    def speak(
        self,
        ids: Packed,
        speakers: Tensor,
        rate: float = 1.0,
        style: Tensor | None = None,
        seed: int = 0,
    ) -> list[Spoken]:
        encoded = self._encode(self._started(ids), speakers)
        longest = LONGEST_SECONDS * self.config.sample_rate / self.config.hop
        wanted = self._log_durations(encoded).cpu().double().exp().clamp(1, longest) / rate
        # The ends are rounded, and not the durations, so that the errors do not add up.
        ends = [each.cumsum(0).ceil().long() for each in encoded.split(wanted)]
        durations = [each.diff(prepend=each.new_zeros(1)) for each in ends]
        offsets = torch.tensor([0, *(int(each[-1]) for each in ends)]).cumsum(0)
        lasting = torch.cat(durations).to(speakers.device)
        envelope, depth, pitch = self._decode(encoded, lasting, offsets)
        mels = (envelope + depth * self._harmonics.ripples(pitch)).split(offsets.diff().tolist())
        return [Spoken(mel, _path(each)) for mel, each in zip(mels, durations, strict=True)]

    @property
    def _harmonics(self) -> Harmonics:
        return harmonics_of(self.config.mel, self.input.weight.device)

    def _started(self, ids: Packed) -> Packed:
        starts = ids.values.new_full((len(ids),), self.vocab_size)
        return Packed(starts, torch.arange(len(ids) + 1)).followed_by(ids)

    def _encode(self, tokens: Packed, speakers: Tensor) -> Packed:
        lengths, count = tokens.lengths.to(speakers.device), len(tokens.values)
        who = self.speaker_embedding(speakers.repeat_interleave(lengths, output_size=count))
        x = self.encoder.run(self.embedding(tokens.values), tokens.offsets, self.dropout_now)
        return Packed(x + who, tokens.offsets)

    def _log_durations(self, encoded: Packed) -> Tensor:
        found = self.timing.run(encoded.values, encoded.offsets, self.dropout_now)
        return found[:, 0] + np.log(USUAL_FRAMES)

    def _decode(
        self, encoded: Packed, durations: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each frame is told its token, how far through that it is, and how long that lasts."""
        count, reduction, bands = int(offsets[-1]), self.config.reduction, self.config.bands
        token = torch.repeat_interleave(durations, output_size=count)
        numbers, lasts = torch.arange(count, device=token.device), durations[token]
        through = 1 - (durations.cumsum(0)[token] - numbers - 0.5) / lasts
        places = torch.stack([8 * through - 4, 2 * (lasts / USUAL_FRAMES).log()], dim=1)
        frames = Packed(torch.cat([encoded.values.index_select(0, token), places], 1), offsets)
        steps = windows(frames, reduction, reduction, (0, reduction - 1))
        x = ops.active().project(steps.values, self.input)
        out = self.decoder.run(x, steps.offsets, self.dropout_now).reshape(-1, 2 * bands + 1)
        spare = (reduction * steps.offsets - offsets)[:-1].repeat_interleave(offsets.diff())
        out = out.index_select(0, numbers + spare.to(token.device))
        envelope, depth, pitch = out.split([bands, bands, 1], dim=1)
        return envelope, depth, pitch[:, 0]


def _path(durations: Tensor) -> Tensor:
    """[frames, ids], in which the opening silence counts as the first id's."""
    tokens = (torch.repeat_interleave(durations) - 1).clamp(min=0)
    return torch.eye(len(durations) - 1)[tokens]
