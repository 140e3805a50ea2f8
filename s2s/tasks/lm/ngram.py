"""An n-gram model for decoding: it scores lines, and the search extends them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from s2s.errors import S2SError
from s2s.models.seq2seq import DecoderState
from s2s.ops import Packed
from s2s.search.ensemble import Table
from s2s.store.artifact import Artifact
from s2s.tasks.lm.decodable import DecodableLm, Scorer

if TYPE_CHECKING:
    from s2s.search.ngram.artifact import TextModel

_LIKE_WIDTH = 1024


@dataclass
class Ngram(DecodableLm):
    """Lines come after the end token, as for a network. Here that stands for the start token."""

    counts: "TextModel"
    device: torch.device = field(default=torch.device("cpu"))
    search: dict[str, Any] = field(default_factory=dict)
    window: int = 0

    def __post_init__(self) -> None:
        self.tokenizer = self.counts.tokenizer

    @classmethod
    def load(cls, model: Artifact) -> Self:
        from s2s.search.ngram.artifact import TextModel

        return cls(TextModel.load(model))

    def move_to(self, device: torch.device) -> None:
        """Only its predictions go there, to meet those of an ensemble's other models."""
        self.device = device

    def check_tokenizer(self, dataset: Artifact) -> None:
        """Any will do, as it reads a dataset's text."""

    def scorer(self, running: bool) -> Scorer:
        if running:
            raise S2SError("an n-gram model scores each line apart; give --context line")
        return lambda lines: self.counts.read([line[1:] for line in lines])[0]

    @property
    def searchable(self) -> Self:
        return self

    def start(self) -> DecoderState:
        return cast(DecoderState, _States(self.counts, self.device))  # A table is a prediction.

    def longest_output(self, source_length: int) -> None:
        return None

    def parameters(self) -> Iterator[Tensor]:
        """A step fills a table of the whole vocabulary, so it is batched as an output layer is."""
        yield torch.zeros((), device=self.device).expand(self.tokenizer.vocab_size, _LIKE_WIDTH)


class _States:
    """A `DecoderState`, of one integer for each row."""

    def __init__(self, counts: "TextModel", device: torch.device) -> None:
        self._counts, self._device = counts, device
        self._states = np.zeros(0, np.int32)
        self._prompts: list[Sequence[int]] = []

    def admit(self, sources: Packed) -> None:
        self._prompts += [prompt[1:].tolist() for prompt in sources.split(sources.values)]

    def step(self, tokens: Tensor) -> Table:
        model, old = self._counts.model, len(self._states)
        extended = model.walk(self._states, tokens[:old].cpu().numpy(), np.arange(old + 1))[1]
        self._states = np.concatenate([extended, self._counts.read(self._prompts)[1]])
        self._prompts = []
        log_probs = model.distributions(self._states)[:, : self._counts.tokenizer.vocab_size]
        return Table(torch.from_numpy(log_probs).to(self._device))

    def select(self, rows: Tensor) -> None:
        self._states = self._states[rows.cpu().numpy()]
