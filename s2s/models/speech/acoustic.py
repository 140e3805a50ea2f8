"""What training and CTC search ask of a network that labels frames of audio."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import nn

from s2s import ops
from s2s.audio.settings import FeatureSettings
from s2s.models.network import Network
from s2s.models.seq2seq import Seq2Seq
from s2s.models.speech.past import Past
from s2s.ops import Packed


class Acoustic(Network, ABC):
    """Frames travel packed, so a clip's result does not depend on those beside it."""

    Config: ClassVar[type[FeatureSettings]]
    made_for = "audio"
    output: nn.Linear
    """From the encoded frames to the logits of the vocabulary."""
    stride: int
    """Input frames for each encoded one."""
    streams = False
    """Whether no encoded frame depends on later input, so that `encode` can take a `Past`."""
    tail = 0
    """Frames of zeros that go after an utterance, to give such a network time to finish."""

    def __init__(self, config: Any, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.speller: Seq2Seq | None = None
        """An attention decoder, whose sources are encoded frames."""

    @abstractmethod
    def encode(self, frames: Packed, past: Past | None = None) -> Packed:
        """[encoded frames, width] from [frames, frame_size], of which any `tail` is a part.

        A `past` says whose the frames are, in place of the offsets, which then mean nothing.
        """

    def encoded_lengths(self, frames: np.ndarray) -> np.ndarray:
        """For utterances of so many frames, before their `tail`."""
        return (frames + self.tail) // self.stride if self.streams else -(-frames // self.stride)

    @property
    def frame_seconds(self) -> float:
        """From one encoded frame to the next."""
        return float(self.stride * self.config.hop / self.config.sample_rate)

    def log_probs(self, encoded: Packed) -> Packed:
        """[encoded frames, vocabulary]."""
        logits = ops.active().project(encoded.values, self.output)
        return Packed(logits.log_softmax(-1), encoded.offsets)
