"""Batched beam search, which admits new inputs as others finish. A beam of 1 is greedy search.

Hypotheses are ranked by mean log-probability for each token. An input's result never depends on
which other inputs share its batch.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from s2s.errors import S2SError
from s2s.models.seq2seq import DecoderState
from s2s.ops import Packed

# Past this many source tokens in the batch, no further input is admitted.
MAX_SOURCE_TOKENS = 8192


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    """Without the end token."""
    log_prob: float
    """Of the tokens and the end token."""
    cut: bool = False
    """Whether it reached the length limit without ending."""

    @property
    def length(self) -> int:
        return len(self.tokens) + (not self.cut)


@dataclass(frozen=True)
class BeamSearch:
    beam: int
    start_token: int
    end_token: int
    banned: Sequence[int]
    """Tokens that are never output."""
    batch_rows: int
    """How many hypotheses are extended at once."""

    def run(
        self, state: DecoderState, sources: Sequence[Sequence[int]], limits: Sequence[int]
    ) -> Iterator[Hypothesis]:
        """The best hypothesis for each source in order, of at most its limit in tokens."""
        beams = _Beams(self, np.asarray(limits))
        sizes = np.array([len(source) for source in sources])
        room = max(self.batch_rows // self.beam, 1)
        admitted = given = 0
        while given < len(sources):
            if admitted < len(sources) and len(beams.inputs) <= room * 3 // 4:
                waiting = sizes[admitted : admitted + room - len(beams.inputs)]
                fitting = np.searchsorted(
                    waiting.cumsum(), MAX_SOURCE_TOKENS - sizes[beams.inputs].sum()
                )
                if count := max(int(fitting), not len(beams.inputs)):
                    state.admit(Packed.of(sources[admitted : admitted + count]))
                    beams.admit(np.arange(admitted, admitted + count))
                    admitted += count
            beams.advance(state)
            while given < (beams.inputs[0] if len(beams.inputs) else admitted):
                yield beams.best.pop(given)
                given += 1


class _Beams:
    """The inputs being searched. The decoder has a row for each finite entry of `scores`."""

    def __init__(self, search: BeamSearch, limits: np.ndarray) -> None:
        self.search = search
        self.banned = torch.tensor(search.banned, dtype=torch.int64)
        self.best: dict[int, Hypothesis] = {}
        # By input number:
        self.limits = limits
        self.lengths = np.zeros(len(limits), np.int64)
        self.ended = np.zeros(len(limits), np.int64)
        self.best_scores = np.full(len(limits), -math.inf)
        # For the inputs in the batch:
        self.inputs = np.zeros(0, np.int64)
        self.scores = np.zeros((0, search.beam))
        self.tokens = np.zeros((0, search.beam, 1), np.int32)  # The start token comes first.

    def admit(self, inputs: np.ndarray) -> None:
        scores = np.full((len(inputs), self.search.beam), -math.inf)
        scores[:, 0] = 0
        self.inputs = np.concatenate([self.inputs, inputs])
        self.scores = np.concatenate([self.scores, scores])
        added = np.full((len(inputs), *self.tokens.shape[1:]), self.search.start_token, np.int32)
        self.tokens = np.concatenate([self.tokens, added])

    def advance(self, state: DecoderState) -> None:
        beam, each = self.search.beam, np.arange(len(self.inputs))[:, None]
        rows = np.isfinite(self.scores).cumsum().reshape(self.scores.shape) - 1
        scores, parents, tokens = self._candidates(state)
        lengths = self.lengths[self.inputs]
        ends = tokens == self.search.end_token
        for i, rank in zip(*np.nonzero((ends & np.isfinite(scores))[:, :beam]), strict=True):
            past = self.tokens[i, parents[i, rank], 1 : lengths[i] + 1]
            self._offer(self.inputs[i], Hypothesis(past.tolist(), float(scores[i, rank])))

        scores[ends] = -math.inf
        kept = np.argsort(-scores, axis=1, kind="stable")[:, :beam]
        self.scores, parents = scores[each, kept], parents[each, kept]
        self.lengths[self.inputs] = lengths = lengths + 1
        history, self.tokens = self.tokens, np.zeros((*kept.shape, lengths.max() + 1), np.int32)
        self.tokens[..., :-1] = history[each, parents, : lengths.max()]
        self.tokens[each, np.arange(beam), lengths[:, None]] = tokens[each, kept]

        going = ~self._settle(lengths)
        self.inputs, self.scores, self.tokens = (
            self.inputs[going],
            self.scores[going],
            self.tokens[going],
        )
        state.select(torch.from_numpy(rows[each, parents][going][np.isfinite(self.scores)]))

    def _candidates(self, state: DecoderState) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each input's 2 * beam best extensions, best first: (score, parent's place, token)."""
        count, beam = self.scores.shape
        k = beam + 1  # At most one of a row's extensions ends it.
        alive, each = np.isfinite(self.scores), np.arange(count)[:, None]
        lengths = self.lengths[self.inputs]
        last = self.tokens[each, np.arange(beam), lengths[:, None]][alive]
        top_scores, top_tokens = state.step(torch.from_numpy(last).long()).top(k, self.banned)
        if not top_scores[:, 0].isfinite().all():
            raise S2SError("the model's output is not finite: its weights are damaged")
        scores, tokens = (
            np.full((count, beam * k), -math.inf),
            np.zeros((count, beam * k), np.int32),
        )
        found = top_scores.shape[1]
        scores.reshape(count, beam, k)[alive, :found] = (
            self.scores[alive][:, None] + top_scores.cpu().numpy()
        )
        tokens.reshape(count, beam, k)[alive, :found] = top_tokens.cpu().numpy()
        scores[
            (lengths[:, None] == 0) & (tokens == self.search.end_token)
        ] = -math.inf  # Not empty.
        order = np.argsort(-scores, axis=1, kind="stable")[:, : 2 * beam]
        return scores[each, order], order // k, tokens[each, order]

    def _offer(self, number: int, hypothesis: Hypothesis) -> None:
        self.ended[number] += 1
        score = hypothesis.log_prob / hypothesis.length
        if score > self.best_scores[number]:
            self.best[number], self.best_scores[number] = hypothesis, score

    def _settle(self, lengths: np.ndarray) -> np.ndarray:
        """Which inputs are done. Each of them has its entry in `best`."""
        leader, best = self.scores[:, 0], self.best_scores[self.inputs]
        limits = self.limits[self.inputs]
        cannot_win = leader / limits <= best
        behind = (self.ended[self.inputs] >= self.search.beam) & (leader / lengths <= best)
        at_limit = lengths >= limits
        for i in np.nonzero(at_limit & np.isinf(best))[0]:
            tokens = self.tokens[i, 0, 1 : lengths[i] + 1].tolist()
            self._offer(self.inputs[i], Hypothesis(tokens, float(leader[i]), cut=True))
        return cannot_win | behind | at_limit
