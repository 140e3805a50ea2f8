"""What training asks of a vocoder."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from s2s.audio.mel import OVERLAP, Mel, MelSettings, mel_of
from s2s.models.network import Network
from s2s.models.voice.voice import Vocoder

MARGIN = OVERLAP // 2
"""The frames at either end of an excerpt whose windows reach outside it."""


class TrainedVocoder(Network, Vocoder):
    made_for = "vocoding"
    Config: ClassVar[type[MelSettings]]
    excerpt: int
    """How many frames of a clip it learns from at a time."""
    excerpts: int
    """How many of those suit an update."""
    excerpt_cost: int
    """The memory that one takes in training, in tokens of text."""

    @abstractmethod
    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The objective and the plain loss, summed over [excerpts, samples] with their margins."""

    @property
    def settings(self) -> MelSettings:
        return self.config.mel

    @property
    def mel(self) -> Mel:
        return mel_of(self.settings, next(self.parameters()).device)
