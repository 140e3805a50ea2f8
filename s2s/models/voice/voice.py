"""What synthesis asks of a network that speaks, and of whatever makes samples of its frames."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from s2s.audio.griffin_lim import griffin_lim, rough_log_magnitudes
from s2s.audio.mel import MelSettings, mel_of
from s2s.models.network import Network
from s2s.ops import Packed


class VoiceConfig(MelSettings):
    speakers: int = Field(1, ge=1)
    """How many it can speak as. Training sets this from the data."""


@dataclass(frozen=True)
class Spoken:
    mel: Tensor
    """[frames, bands]."""
    alignment: Tensor
    """[steps, ids]: where each step looked. A step is one frame, or the few written at once."""
    stopped: bool = True
    """Whether it ended by itself, and not at a limit on its length."""


class Voice(Network, ABC):
    """Each sequence of ids ends with the end token. Speakers are one number for each sequence."""

    made_for = "speaking"
    Config: ClassVar[type[VoiceConfig]]
    speaker_embedding: nn.Embedding
    """A subclass makes it, with a row for each of `config.speakers`."""
    takes_rate = False
    takes_style = False
    """Whether `speak` honours those arguments. The task refuses them otherwise."""

    @abstractmethod
    def forward(self, ids: Packed, mels: Packed, speakers: Tensor) -> tuple[Tensor, Tensor]:
        """The objective, and with no gradient the mean absolute error of a frame's bands.

        Both are summed over the frames of `mels`, which is [frames, bands].
        """

    @abstractmethod
    def speak(
        self,
        ids: Packed,
        speakers: Tensor,
        rate: float = 1.0,
        style: Tensor | None = None,
        seed: int = 0,
    ) -> list[Spoken]:
        """One for each sequence, which does not depend on the others, outside autograd.

        At a `rate` of 2, speech is twice as fast. `style` is the frames of one reference clip.
        """

    def frames_needed(self, ids: np.ndarray) -> np.ndarray:
        """The fewest that it can learn from, for texts of so many ids."""
        return np.ones_like(ids)

    @torch.no_grad()
    def add_speakers(self, count: int) -> None:
        """Each starts as the mean of those that it knows."""
        known = self.speaker_embedding.weight
        rows = torch.cat([known, known.mean(0).expand(count, -1)])
        self.speaker_embedding = nn.Embedding.from_pretrained(rows, freeze=False)
        self.config = self.config.model_copy(update={"speakers": len(rows)})


class Vocoder(ABC):
    """A trained one is a `Network` too."""

    @property
    @abstractmethod
    def settings(self) -> MelSettings:
        """Those of the frames that it reads, and no others: see `MelSettings.mel`."""

    @abstractmethod
    def waveforms(self, mels: Packed, seed: int = 0) -> list[Tensor]:
        """For each sequence of n frames, `n * hop` samples that do not depend on the others.

        It is called outside autograd. A `Network` has been moved to the device of `mels`.
        """


class GriffinLim(Vocoder):
    def __init__(self, settings: MelSettings) -> None:
        self._settings = settings.mel

    @property
    def settings(self) -> MelSettings:
        return self._settings

    def waveforms(self, mels: Packed, seed: int = 0) -> list[Tensor]:
        mel = mel_of(self.settings, mels.values.device)
        logs = (rough_log_magnitudes(mel, frames) for frames in mels.split(mels.values))
        return [griffin_lim(mel, each, seed) for each in logs]
