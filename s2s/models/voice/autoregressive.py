"""What voices share that write a few frames at a time, from those before, and decide when to stop.

As in Tacotron 2 (Shen et al. 2018), a pre-net reads the last frame and a post-net corrects them
all. Attention is drawn to the diagonal (Tachibana et al. 2018), and so aligns in far fewer steps.
"""

import functools
from abc import abstractmethod
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.audio.mel import SILENCE
from s2s.models.speech.convolutional import Convolution
from s2s.models.speech.frames import centred, windows
from s2s.models.voice.style import StyleTokens
from s2s.models.voice.voice import Spoken, Voice, VoiceConfig
from s2s.ops import Packed

KERNEL = 5
PRENET_DROPOUT = 0.5
"""It is what makes the decoder need the text. Speaking keeps it, as the network knows no other."""
GUIDE_WIDTH = 0.2
"""How far attention strays from the diagonal at little cost, as a share of the text."""
STOP_WEIGHT = 5.0
"""Of a last step, beside one of the many others."""
_MASKS = 512


class AutoregressiveConfig(VoiceConfig):
    width: int = Field(ge=2, multiple_of=2)
    """The size of each encoded token."""
    convolutions: int = Field(3, ge=0)
    """Those with which the encoder begins."""
    prenet: int = Field(ge=1)
    """The size of the two layers that read the last frame."""
    postnet: int = Field(ge=1)
    """The channels of the convolutions that correct the frames."""
    postnet_layers: int = Field(5, ge=1)
    """How many of those there are."""
    reduction: int = Field(ge=1, le=16)
    """Frames in a step of the decoder."""
    guide: float = Field(1.0, ge=0)
    """The weight of the loss that draws attention to the diagonal."""
    style_tokens: int = Field(0, ge=0)
    """With some, usually 10, it learns styles with no labels, and can copy that of a clip."""
    token_seconds: float = Field(0.4, gt=0)
    """Speech that has not stopped is cut after this long for each token, and a second more."""


class Speaking(Protocol):
    """A decoder's state, with a row for each text."""

    def step(self, inputs: Tensor) -> Tensor:
        """As `follow`, for one more step of each row."""

    def select(self, rows: Tensor) -> None: ...


class Autoregressive(Voice):
    config: AutoregressiveConfig

    def __init__(self, config: AutoregressiveConfig, vocab_size: int, features: int) -> None:
        """`features` is the size of what the decoder gives for a step."""
        super().__init__(config, vocab_size)
        width, bands = config.width, config.bands
        self.embedding = nn.Embedding(vocab_size, width)
        self.speaker_embedding = nn.Embedding(config.speakers, width)
        nn.init.zeros_(self.speaker_embedding.weight)
        self.takes_style = config.style_tokens > 0
        self.style = StyleTokens(bands, width, config.style_tokens) if self.takes_style else None
        self.convolutions = nn.ModuleList(
            Convolution(width, width, KERNEL) for _ in range(config.convolutions)
        )
        self.prenet: Any = nn.ModuleList(
            nn.Linear(n, config.prenet) for n in (bands, config.prenet)
        )
        self.output = nn.Linear(features, config.reduction * bands + 1)
        *sizes, last = [bands] + [config.postnet] * (config.postnet_layers - 1)
        self.postnet = nn.ModuleList(Convolution(size, config.postnet, KERNEL) for size in sizes)
        self.correction = nn.Linear(KERNEL * last, bands)
        nn.init.zeros_(self.correction.weight)

    @abstractmethod
    def encode(self, tokens: Packed) -> Tensor:
        """[tokens, width], from the same."""

    @abstractmethod
    def follow(self, memory: Packed, inputs: Packed) -> tuple[Tensor, list[Tensor]]:
        """For all the steps' inputs at once: their features, and each [steps, ids] alignment."""

    @abstractmethod
    def start(self, memory: Packed) -> Speaking: ...

    def forward(self, ids: Packed, mels: Packed, speakers: Tensor) -> tuple[Tensor, Tensor]:
        reduction, bands = self.config.reduction, self.config.bands
        steps = windows(mels, *_by(reduction))
        real = windows(Packed(torch.ones_like(mels.values[:, :1]), mels.offsets), *_by(reduction))
        positions = steps.positions()
        previous = steps.values[:, -bands:].roll(1, 0).masked_fill(positions[:, None] == 0, SILENCE)
        inputs = Packed(self._read(previous, positions), steps.offsets)
        features, alignments = self.follow(self._memory(ids, speakers, mels), inputs)
        written, stops = self._write(features)
        rough = Packed(written.reshape(-1, bands)[real.values.flatten() > 0], mels.offsets)
        first, error = (
            (each - mels.values).abs().mean(1).sum()
            for each in (rough.values, self._correct(rough))
        )
        last = (positions.roll(-1) == 0).float()
        stopping = F.binary_cross_entropy_with_logits(
            stops, last, 1 + (STOP_WEIGHT - 1) * last, reduction="sum"
        )
        straying = torch.stack(list(map(_off_diagonal, alignments))).sum()
        others = reduction * (stopping + self.config.guide * straying)
        return first + error + others, error.detach()

    def speak(
        self,
        ids: Packed,
        speakers: Tensor,
        rate: float = 1.0,
        style: Tensor | None = None,
        seed: int = 0,
    ) -> list[Spoken]:
        config, device = self.config, speakers.device
        memory = self._memory(ids, speakers, None if style is None else Packed.joining([style]))
        seconds = 1 + config.token_seconds * ids.lengths
        limits = (seconds * config.sample_rate / (config.hop * config.reduction)).ceil()
        state, rows = self.start(memory), torch.arange(len(ids))
        previous = memory.values.new_full((len(ids), config.bands), SILENCE)
        stopped = torch.zeros(len(ids), dtype=torch.bool)
        taken: list[tuple[Tensor, Tensor, Tensor]] = []
        while len(rows):
            inputs = self._read(previous, torch.tensor([len(taken)], device=device), seed)
            written, stops = self._write(state.step(inputs))
            taken.append((rows, inputs, written))
            stopped[rows] = stops.cpu() > 0
            going = (~stopped[rows] & (len(taken) < limits[rows])).nonzero()[:, 0]
            if len(going) < len(rows):
                state.select(going)
            rows, previous = rows[going], written[going.to(device), -config.bands :]
        owners, inputs, written = map(torch.cat, zip(*taken, strict=True))
        order, offsets = owners.argsort(stable=True), F.pad(owners.bincount().cumsum(0), (1, 0))
        rough = Packed(written[order].reshape(-1, config.bands), offsets * config.reduction)
        alignments = self.follow(memory, Packed(inputs[order], offsets))[1]
        return list(map(Spoken, rough.split(self._correct(rough)), alignments, stopped.tolist()))

    def _memory(self, ids: Packed, speakers: Tensor, references: Packed | None) -> Packed:
        tokens = Packed(self.embedding(ids.values), ids.offsets)
        for layer in self.convolutions:
            tokens = Packed(tokens.values + layer(tokens, self.dropout_now).values, ids.offsets)
        manner = self.speaker_embedding(speakers)
        manner = manner + self.style(references) if self.style else manner
        lengths = ids.lengths.to(speakers.device)
        manner = manner.repeat_interleave(lengths, 0, output_size=len(ids.values))
        return Packed(self.encode(tokens) + manner, ids.offsets)

    def _read(self, x: Tensor, positions: Tensor, seed: int = 0) -> Tensor:
        """The pre-net. Outside training, its dropout follows from the step's number alone."""
        rate = PRENET_DROPOUT if self.training else 0.0
        for number, layer in enumerate(self.prenet):
            x = ops.active().project(x, layer, activation="relu", dropout=rate)
            if not self.training:
                x = x * _masks(x.shape[1], seed, x.device)[number, positions % _MASKS]
        return x

    def _write(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's frames side by side, and the logit of its being the last."""
        out = ops.active().project(features, self.output)
        return out[:, :-1], out[:, -1]

    def _correct(self, frames: Packed) -> Tensor:
        x = frames
        for layer in self.postnet:
            x = layer(x, self.dropout_now)
        around = windows(x, KERNEL, padding=centred(KERNEL)).values
        return ops.active().project(around, self.correction, residual=frames.values)


def _by(reduction: int) -> tuple[int, int, tuple[int, int]]:
    """The windows that are steps. The last may reach past the end."""
    return reduction, reduction, (0, reduction - 1)


def _off_diagonal(alignment: Tensor) -> Tensor:
    """Summed over the steps: 0 for attention on the diagonal, and 1 for that far from it."""
    steps, ids = ((torch.arange(n, device=alignment.device) + 0.5) / n for n in alignment.shape)
    nearness = ((steps[:, None] - ids).square() / (-2 * GUIDE_WIDTH**2)).exp()
    return (alignment * (1 - nearness)).sum()


@functools.lru_cache(8)
def _masks(size: int, seed: int, device: torch.device) -> Tensor:
    draws = torch.rand(2, _MASKS, size, generator=torch.Generator().manual_seed(seed))
    return ((draws >= PRENET_DROPOUT) / (1 - PRENET_DROPOUT)).to(device)
