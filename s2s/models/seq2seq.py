"""What training and the search ask of a model that writes one sequence from another."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s import ops
from s2s.models.network import Candidates, Network
from s2s.ops import Packed

_IMPOSSIBLE = -1e9


@dataclass(frozen=True)
class Prediction:
    """Each row's distribution over the next token: the softmax of `features @ weight.T + bias`.

    It is worked out only when asked for, as `top` is much cheaper than `log_probs`.
    """

    features: Tensor
    weight: Tensor
    bias: Tensor | None = None

    def __getitem__(self, rows: Any) -> "Prediction":
        return Prediction(self.features[rows], self.weight, self.bias)

    def top(self, k: int, banned: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, k at most]: the best log-probabilities and their tokens, outside `banned`."""
        k = min(k, len(self.weight))
        return ops.active().output_top(self.features, self.weight, self.bias, k, banned)

    def logits(self) -> Tensor:
        """[rows, vocabulary], outside autograd."""
        return ops.active().output_logits(self.features, self.weight, self.bias)

    def log_probs(self) -> Tensor:
        return self.logits().log_softmax(-1)

    def loss(
        self, targets: Tensor, smoothing: float, among: Candidates | None = None
    ) -> tuple[Tensor, Tensor]:
        """Summed over the rows: smoothed, and plain. A row chooses `among` those and its target."""
        output_loss, x = ops.active().output_loss, self.features
        if not among:
            return output_loss(x, self.weight, self.bias, targets, smoothing)
        tokens, shifts = among.tokens.to(x.device), among.shifts.to(x.device)
        shifts, count = shifts if self.bias is None else shifts + self.bias, len(tokens)
        # A target that was not drawn takes a last column, which is each row's own.
        places = torch.full_like(among.shifts, count, dtype=torch.long, device=x.device)
        places = places.index_copy(0, tokens, torch.arange(count, device=x.device))[targets]
        undrawn = (places == count).nonzero()[:, 0]
        needed = torch.cat([tokens, targets[undrawn]])
        rows, shifts = self.weight.index_select(0, needed), shifts[needed]
        own = (x.index_select(0, undrawn) * rows[count:]).sum(1) + shifts[count:]
        own = x.new_full((len(x),), _IMPOSSIBLE).index_copy(0, undrawn, own)
        weight, bias = F.pad(rows[:count], (0, 0, 0, 1)), F.pad(shifts[:count], (0, 1))
        return output_loss(x, weight, bias, places, smoothing, own)


class DecoderState(Protocol):
    """A decoder's memory of some rows, each one a partial output. It starts with none."""

    def admit(self, sources: Packed) -> None:
        """Add a row at the end for each source. The next call is `step`."""

    def step(self, tokens: Tensor) -> Prediction:
        """Extend each row by its token, which for a new row is the start token."""

    def select(self, rows: Tensor) -> None:
        """Keep these rows, in this order. A row may be named several times."""


class Room(NamedTuple):
    """The most that a `FixedState` can hold."""

    beam: int
    """Rows for each source."""
    sources: int
    longest_source: int
    longest_output: int
    source_tokens: int
    output_tokens: int
    """The sum of the sources' limits."""

    @classmethod
    def holding(cls, sources: Packed, limits: np.ndarray, beam: int, known: Self | None) -> Self:
        """In powers of two, and no less than `known`, so that it seldom changes."""
        longest, total = int(sources.lengths.max()), len(sources.values)
        needed = (
            len(sources),
            max(longest, 64),
            max(limits.max(), 64),
            max(total, 256),
            max(limits.sum(), 256),
        )
        sizes = [beam, *(1 << int(count - 1).bit_length() for count in needed)]
        return cls(*map(max, sizes, known or sizes))


class FixedState(Protocol):
    """A decoder's memory in tensors that never move. Source i has the rows from `i * beam`."""

    def begin(self, sources: Packed, limits: np.ndarray) -> None:
        """Start afresh. A source's rows reach no position past its limit."""

    def step(self, tokens: Tensor, positions: Tensor) -> Prediction:
        """Extend the first rows. A row whose result is not wanted may be at position 0."""

    def follow(self, parents: Tensor) -> None:
        """Give each of the first rows the past of another row of its source."""

    def keep(self, rows: Tensor) -> None:
        """Move all the rows of some sources to the front."""


def new_embedding(vocab_size: int, width: int) -> nn.Embedding:
    """At the usual scale, a tied embedding would start out sure that each token repeats itself."""
    embedding = nn.Embedding(vocab_size, width)
    nn.init.normal_(embedding.weight, std=0.5 * width**-0.5)
    return embedding


def continuations(prompts: Packed, previous: Packed) -> tuple[Packed, Tensor]:
    """For a model with no encoder: all that it reads, and which tokens stand for `previous`."""
    whole = prompts.followed_by(previous.without_first())
    skipped = (prompts.lengths - 1).repeat_interleave(whole.lengths)
    return whole, whole.positions() >= skipped.to(whole.values.device)


def with_prompt_ends(tokens: Tensor, ends: list[Tensor]) -> Tensor:
    """Put each new row's last prompt token in place of its start token, and empty `ends`."""
    if ends:
        tokens = torch.cat([tokens[: -sum(map(len, ends))], *ends])
        ends.clear()
    return tokens


class Seq2Seq(Network, ABC):
    reads_source = True
    """Whether it has an encoder. If not, it is a language model, and a source is a prompt."""

    @property
    def takes_filler(self) -> bool:
        """Whether it can learn from sequences that are `filled`, and never waits for the device."""
        return False

    def forward(
        self, sources: Packed, previous: Packed, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """The summed loss of each target given the tokens before it: smoothed, and plain."""
        return self.predict(sources, previous).loss(targets, smoothing)

    @abstractmethod
    def predict(self, sources: Packed, previous: Packed) -> Prediction:
        """What follows each token of `previous`, whose sequences begin with the start token."""

    def read_on(self, tokens: Packed, state: Tensor) -> tuple[Prediction, Tensor]:
        """For a language model: what follows each token, and the state after each sequence.

        `state` is [sequences, state_size], and no gradient passes through it.
        """
        raise NotImplementedError

    def first_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, self.state_size, device=next(self.parameters()).device)

    @abstractmethod
    def align(self, sources: Packed, outputs: Packed) -> list[Tensor]:
        """For each pair, [output tokens after the start token, source tokens] attention weights."""

    @abstractmethod
    def start(self) -> DecoderState: ...

    def longest_output(self, source_length: int) -> int | None:
        """The most tokens that can be written for such a source, if the model has a limit.

        It is 0 or less if the source itself is too long.
        """
        return None
