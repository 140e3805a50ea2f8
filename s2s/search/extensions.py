"""The tokens that may extend each hypothesis: its likeliest ones, or one drawn at random."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from s2s.errors import S2SError
from s2s.search.ensemble import Distribution, Table, log_probs_of
from s2s.search.options import SearchOptions
from s2s.search.requests import Hypothesis, Request

NOTHING = -1
"""Pads a history on the left."""

Bans = tuple[np.ndarray, np.ndarray]
"""Rows, and a token that each may not take."""


@dataclass(frozen=True)
class Vocabulary:
    """What the search knows of a model's tokens."""

    start: int
    end: int
    banned: Sequence[int]
    """Tokens that are output only if they are forced."""
    opening: int = 0
    """How many forced tokens begin every output. `min_length` does not count them."""
    continues: bool = False
    """Whether an output carries on from its source, which then counts as having come before."""
    word_starts: Callable[[], np.ndarray] | None = None
    """For each token, whether it leaves the word before it whole. Only phrases need it."""


@dataclass(slots=True)
class Search:
    """One request's search, so far."""

    number: int
    request: Request
    finished: list[Hypothesis]
    """The best so far, best first."""
    random: np.random.Generator | None


@dataclass(slots=True)
class Rows:
    """The hypotheses that are alive, in the decoder's order."""

    history: np.ndarray
    """[rows, columns]: what came before each output, then the output, ending in the last column."""
    lengths: np.ndarray
    """Of the outputs."""
    owners: np.ndarray
    """Each row's place in `searches`."""
    searches: np.ndarray

    def search_of(self, row: int) -> Search:
        return self.searches[self.owners[row]]

    def output_of(self, row: int) -> list[int]:
        return self.history[row, self.history.shape[1] - self.lengths[row] :].tolist()


class Extender:
    def __init__(self, options: SearchOptions, vocabulary: Vocabulary) -> None:
        self.options, self.end = options, vocabulary.end
        self.shortest = options.min_length + vocabulary.opening
        self.banned = torch.tensor(vocabulary.banned, dtype=torch.int64)

    def extend(self, prediction: Distribution, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """[rows, k] log-probabilities and their tokens. One that is ruled out has -inf."""
        options, (bans, repeats) = self.options, self._bans(rows)
        if options.sample or (options.repetition_penalty != 1 and options.beam == 1):
            return self._choose_one(prediction, rows, bans)
        if options.repetition_penalty != 1:
            prediction = Table(self._penalised(prediction.log_probs(), rows))
        # One more, for the end token: it may be banned, or leave the beam to the others.
        k = options.beam + (options.beam > 1 or self.shortest > 0)
        gains, tokens = self._top(prediction, k + np.bincount(repeats, minlength=len(rows.owners)))
        check_finite(gains[:, 0])
        if bans:
            which, places = np.nonzero(tokens[bans[0]] == bans[1][:, None])
            gains[bans[0][which], places] = -math.inf
        return gains, tokens

    def _top(self, prediction: Distribution, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row is asked for its own count, on which the rounding of its scores depends."""
        shape = len(counts), int(counts.max())
        gains, tokens = np.full(shape, -math.inf, np.float32), np.zeros(shape, np.int64)
        for count in (different := set(counts.tolist())):
            own = np.flatnonzero(counts == count) if len(different) > 1 else slice(None)
            values, ids = prediction[own].top(count, self.banned)
            gains[own, : ids.shape[1]], tokens[own, : ids.shape[1]] = values.cpu(), ids.cpu()
        return gains, tokens

    def _bans(self, rows: Rows) -> tuple[Bans | None, np.ndarray]:
        """All the bans, and the rows of those that are against repeats."""
        which = np.flatnonzero(rows.lengths < self.shortest)
        tokens, repeats = np.full(len(which), self.end), which[:0]
        if 0 < self.options.no_repeat <= rows.history.shape[1]:
            repeats, repeated = _repeats(rows.history, self.options.no_repeat)
            which, tokens = np.concatenate([which, repeats]), np.concatenate([tokens, repeated])
        return (which, tokens) if len(which) else None, repeats

    def _penalised(self, scores: Tensor, rows: Rows) -> Tensor:
        """As in transformers, `scores` are logits, except in a beam."""
        seen = np.where(rows.history == NOTHING, rows.history[:, -1:], rows.history)
        places, penalty = torch.from_numpy(seen).to(scores.device), self.options.repetition_penalty
        before = scores.gather(1, places)
        return scores.scatter(1, places, (before * penalty).where(before < 0, before / penalty))

    def _choose_one(
        self, prediction: Distribution, rows: Rows, bans: Bans | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The choice follows the options, but the log-probability is the model's own."""
        logits = prediction.logits()
        totals = logits.logsumexp(1, keepdim=True)
        check_finite(totals.cpu().numpy())
        scores = self._penalised(logits, rows)
        scores[:, self.banned] = -math.inf
        if bans:
            scores[bans] = -math.inf
        if self.options.sample:
            uniform = [search.random.random() for search in rows.searches]
            tokens = _draw(scores, torch.tensor(uniform, dtype=torch.float64), self.options)
        else:
            tokens = scores.argmax(1, keepdim=True)
        gains = (logits.gather(1, tokens) - totals).where(
            scores.gather(1, tokens) > -math.inf, -math.inf
        )
        return gains.cpu().numpy(), tokens.cpu().numpy()


def force(
    prediction: Distribution, rows: Rows, which: np.ndarray, gains: np.ndarray, tokens: np.ndarray
) -> None:
    """Leave each of the rows `which` with one extension: its request's next forced token."""
    due = np.array([rows.search_of(row).request.forced[rows.lengths[row]] for row in which])
    found = log_probs_of(prediction, torch.from_numpy(which), torch.from_numpy(due))
    gains[which] = -math.inf
    gains[which, 0], tokens[which, 0] = found.cpu().numpy(), due


def _repeats(history: np.ndarray, n: int) -> Bans:
    """The tokens that would complete a run of n that has come before."""
    runs = sliding_window_view(history, n, axis=1)
    same = (runs[..., :-1] == runs[:, -1:, 1:]).all(2) & (runs[..., 0] != NOTHING)
    return same.nonzero()[0], runs[..., -1][same]


def _draw(scores: Tensor, uniform: Tensor, options: SearchOptions) -> Tensor:
    """[rows, 1] tokens, by inverting each row's distribution function at `uniform`."""
    tokens = None
    if options.top_k or options.top_p < 1:
        scores, tokens = scores.topk(min(options.top_k or scores.shape[1], scores.shape[1]))
    shares = ((scores - scores.amax(1, keepdim=True)).double() / options.temperature).softmax(1)
    if options.top_p < 1:  # Holtzman et al. 2020.
        shares = shares.where(shares.cumsum(1) - shares < options.top_p, 0)
    sums = shares.cumsum(1)
    places = (sums <= uniform.to(sums.device)[:, None] * sums[:, -1:]).sum(1, keepdim=True)
    return places if tokens is None else tokens.gather(1, places)


def check_finite(values: np.ndarray | float) -> None:
    if not np.isfinite(values).all():
        raise S2SError("the model's output is not finite: its weights are damaged")
