"""A network's log-probabilities for text of any length, a bounded stretch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from s2s.models.seq2seq import Seq2Seq
from s2s.ops import Packed
from s2s.search.given import PASS_TOKENS, log_probs_in, passes


@dataclass(frozen=True)
class Stretch:
    tokens: Sequence[int]
    """All but the last are read, and each predicts the next."""
    known: int
    """How many of those predictions an earlier stretch has made."""
    follows: bool
    """Whether it takes its state from the stretch before it."""


class NetworkScorer:
    """A `Scorer`. What a token is predicted from depends only on its place in the text.

    A network with a state carries it from stretch to stretch. Any other reads windows of `reach`
    tokens that overlap by half, so each token has at least half a window before it.
    """

    def __init__(self, network: Seq2Seq, reach: int | None, running: bool) -> None:
        self._network, self._running = network, running
        # A stretch of `PASS_TOKENS` ends its pass, so the one that follows is first in the next.
        self._size = reach or PASS_TOKENS
        self._overlap = reach // 2 if reach else 0
        self._state = network.first_state(1)
        self._past: Sequence[int] = ()

    def __call__(self, lines: Sequence[Sequence[int]]) -> list[np.ndarray]:
        if self._running:
            past = self._past or lines[0][:1]
            text = [*past, *chain.from_iterable(line[1:] for line in lines)]
            stretches = list(self._cut(text, len(past) - 1, follows=True))
            self._past = text[-1:] if self._network.state_size else stretches[-1].tokens
        else:
            stretches = [it for line in lines for it in self._cut(line, 0, follows=False)]
        found = [self._read(some) for some in passes(stretches, lambda it: len(it.tokens) - 1)]
        return np.split(np.concatenate(found), np.cumsum([len(line) - 1 for line in lines[:-1]]))

    def _cut(self, text: Sequence[int], known: int, follows: bool) -> Iterator[Stretch]:
        start = 0
        while known < len(text) - 1:
            if known == start + self._size:
                start = known - self._overlap
            tokens = text[start : start + self._size + 1]
            yield Stretch(tokens, known - start, follows)
            known, follows = start + len(tokens) - 1, True

    def _read(self, stretches: Sequence[Stretch]) -> np.ndarray:
        state = self._network.first_state(len(stretches))
        if stretches[0].follows:
            state[0] = self._state[-1]
        tokens = Packed.of([stretch.tokens for stretch in stretches]).to(state.device)
        read, targets = tokens.without_last(), tokens.without_first().values
        prediction, self._state = self._network.read_on(read, state)
        known = torch.tensor([it.known for it in stretches]).repeat_interleave(read.lengths)
        new = read.positions() >= known.to(state.device)
        return log_probs_in(prediction[new], targets[new]).cpu().numpy()
