"""What classification and tagging ask of a network that reads text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s.models.network import Network
from s2s.ops import Packed
from s2s.ops.packed import moved
from s2s.store.settings import Settings


class EncoderConfig(Settings):
    """A family's own is a subclass. The task sets these two from the data."""

    labels: int = Field(0, ge=0)
    """The rows of the output layer. With none, the network can only be fine-tuned."""
    crf: bool = False
    """Whether it also scores each tag after each other (Lafferty et al. 2001)."""


class TextEncoder(Network, ABC):
    """Its tokens include whatever the tokenizer puts round a text, and between the two of a pair.

    `segments` is 1 for each token of a pair's second text and what follows it, and 0 elsewhere.
    """

    Config: ClassVar[type[EncoderConfig]]
    made_for = "labelling text"
    config: Any
    longest: int | None = None
    """The most tokens that it can read at once, if there is a limit."""
    output: nn.Linear | None
    """From a summary or a state, after the task's dropout, to the logits of the labels."""
    transitions: Tensor | None
    """With `crf`: [labels + 1, 1, labels + 1], from a tag to the next. The last is the edge."""

    def set_head(self, width: int) -> None:
        """Ends `__init__`. `width` is that of summaries and states."""
        self.width, labels = width, self.config.labels
        # An absent head keeps its place too, so that the weights have one order on resume.
        self.register_module("output", nn.Linear(width, labels) if labels else None)
        edges = torch.zeros(labels + 1, 1, labels + 1)  # No matrix, which Muon would take it for.
        self.register_parameter("transitions", nn.Parameter(edges) if self.config.crf else None)

    def spell(self, pieces: Sequence[str]) -> None:
        """Shows a new network the text of each token."""

    @abstractmethod
    def states(self, tokens: Packed) -> Tensor:
        """[tokens, width]: each token in its context, for tagging."""

    @abstractmethod
    def summaries(self, tokens: Packed, segments: Tensor | None) -> Tensor:
        """[sequences, width], for classifying. No `segments` means all 0."""


def pooled(rows: Tensor, sequences: Packed, how: str) -> Tensor:
    """The "max", "mean" or "sum" of each sequence's rows."""
    offsets = moved(sequences.offsets, rows.device)
    return torch.segment_reduce(rows, how, offsets=offsets, unsafe=True)
