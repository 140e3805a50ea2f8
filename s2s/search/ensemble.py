"""Several models as one, whose probabilities are the mean of theirs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from s2s.models.seq2seq import DecoderState
from s2s.ops import Packed


@dataclass(frozen=True)
class Table:
    """Stands in for a `Prediction` whose log-probabilities are already worked out."""

    values: Tensor

    def __getitem__(self, rows: Any) -> "Table":
        return Table(self.values[rows])

    def top(self, k: int, banned: Tensor) -> tuple[Tensor, Tensor]:
        allowed = self.values.index_fill(1, banned.to(self.values.device), -math.inf)
        best = allowed.topk(min(k, allowed.shape[1]))
        return best.values, best.indices

    def log_probs(self) -> Tensor:
        return self.values

    logits = log_probs


class Distribution(Protocol):
    """What the search reads of a `Prediction`."""

    def __getitem__(self, rows: Any) -> "Distribution": ...

    def top(self, k: int, banned: Tensor) -> tuple[Tensor, Tensor]: ...

    def logits(self) -> Tensor: ...

    def log_probs(self) -> Tensor: ...


class Stepping(Protocol):
    """What it asks of a `DecoderState` whose rows have been admitted."""

    def step(self, tokens: Tensor) -> Distribution: ...

    def select(self, rows: Tensor) -> None: ...


def log_probs_of(distribution: Distribution, rows: Tensor | slice, tokens: Tensor) -> Tensor:
    """The log-probability of one token in each of `rows`. No other row is worked out."""
    table = distribution[rows].log_probs()
    return table.gather(1, tokens.to(table.device)[:, None])[:, 0]


def mix(log_probs: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(log_probs)).logsumexp(0) - math.log(len(log_probs))


class EnsembleState:
    def __init__(self, members: Sequence[DecoderState]) -> None:
        self._members = members

    def admit(self, sources: Packed) -> None:
        for member in self._members:
            member.admit(sources)

    def step(self, tokens: Tensor) -> Table:
        return Table(mix([member.step(tokens).log_probs() for member in self._members]))

    def select(self, rows: Tensor) -> None:
        for member in self._members:
            member.select(rows)


State = DecoderState | EnsembleState


class Searchable(Protocol):
    """What the search needs of a model, as every `Seq2Seq` has it."""

    def start(self) -> DecoderState: ...

    def longest_output(self, source_length: int) -> int | None: ...

    def parameters(self) -> Iterator[Tensor]:
        """Their number decides how many hypotheses are extended at once."""


@dataclass(frozen=True)
class Ensemble[Member: Searchable]:
    """One model or more, with the same vocabulary. One alone costs nothing extra."""

    members: Sequence[Member]
    _longest: dict[int, int | None] = field(default_factory=dict)

    def start(self) -> State:
        states = [member.start() for member in self.members]
        return EnsembleState(states) if len(states) > 1 else states[0]

    def longest_output(self, source_length: int) -> int | None:
        if source_length not in self._longest:
            limits = (member.longest_output(source_length) for member in self.members)
            self._longest[source_length] = min((n for n in limits if n is not None), default=None)
        return self._longest[source_length]

    @cached_property
    def parameters(self) -> int:
        return sum(weight.numel() for member in self.members for weight in member.parameters())

    @property
    def device(self) -> torch.device:
        return next(self.members[0].parameters()).device
