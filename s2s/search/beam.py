"""Batched beam search, which admits new requests as others finish.

Greedy search and sampling are a beam of 1. A request's result never depends on which others share
its batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from s2s.errors import S2SError
from s2s.ops import Packed
from s2s.search.ensemble import State, Stepping, Table
from s2s.search.extensions import NOTHING, Extender, Rows, Search, Vocabulary, force
from s2s.search.options import SearchOptions
from s2s.search.phrases import Allocator, by_turns
from s2s.search.requests import Hypothesis, Request, RequestQueue

# A batch has space for this many source tokens for each of its rows, or for each of MIN_ROWS.
SOURCE_TOKENS, MIN_ROWS = 48, 128
# The space fills in this many goes, so that the encoder's activations stay small.
ADMISSIONS = 6

Found = tuple[int, list[Hypothesis]]
"""A request's number, and its best hypotheses from the best."""
Hopeless = Callable[[int, list[int]], bool]
"""Whether to cut a search short, from its request's number and its leading output so far."""

# The numbers that are kept for each search.
_FIELDS = np.dtype(
    [
        ("source", np.int64),  # Its length.
        ("before", np.int64),  # How many tokens of the history are not output.
        ("forced", np.int64),
        ("limit", np.int64),
        ("length", np.int64),
        ("ended", np.int64),  # How many hypotheses have.
        ("bar", np.float64),  # The score to beat, once there are `n_best` of them.
    ]
)


@dataclass(frozen=True)
class BeamSearch:
    options: SearchOptions
    vocabulary: Vocabulary
    batch_rows: int
    """How many hypotheses are extended at once."""
    constrained: bool = False
    """Whether the requests have phrases."""

    def run(self, state: State, queue: RequestQueue) -> Iterator[Found]:
        """Take requests until there are none, and give each one's result as it finishes."""
        beams, room = _Beams(self), max(self.batch_rows // self.options.beam, 1)
        while not queue.closed:
            if queue and (count := len(beams.searches)) <= room * 3 // 4:
                space = SOURCE_TOKENS * max(self.batch_rows, MIN_ROWS)
                tokens = min(space - int(beams.fields["source"].sum()), space // ADMISSIONS)
                if taken := queue.take(room - count, tokens, at_least=not count):
                    state.admit(Packed.of([request.source for _, request in taken]))
                    beams.admit(taken)
            if not len(beams.searches):
                return
            yield from beams.advance(state)

    def complete(
        self, state: Stepping, requests: Sequence[Request], hopeless: Hopeless
    ) -> list[list[Hypothesis]]:
        """The results, in order, for a state that has a row for each request already."""
        beams, found = _Beams(self), dict[int, list[Hypothesis]]()
        beams.admit(list(enumerate(requests)))
        while len(beams.searches):
            beams.give_up(hopeless)
            found.update(beams.advance(state))
        return [found[number] for number in range(len(requests))]


def no_output() -> S2SError:
    return S2SError("the options rule out every token; relax --no-repeat or --min-length")


class _Beams:
    """The searches under way. `history` and the decoder have a row for each finite score."""

    def __init__(self, search: BeamSearch) -> None:
        self.options, self.vocabulary = search.options, search.vocabulary
        self.extender = Extender(self.options, self.vocabulary)
        self.allocator = Allocator(self.vocabulary) if search.constrained else None
        self.searches = np.zeros(0, object)
        self.fields = np.zeros(0, _FIELDS)
        self.scores = np.zeros((0, self.options.beam))
        self.history = np.zeros((0, 1), np.int64)

    def admit(self, taken: list[tuple[int, Request]]) -> None:
        options, vocabulary = self.options, self.vocabulary
        before = [r.source if vocabulary.continues else [vocabulary.start] for _, r in taken]
        searches, fields = [], []
        for (number, request), past in zip(taken, before, strict=True):
            random = np.random.default_rng([options.seed, *request.key]) if options.sample else None
            searches.append(Search(number, request, [], random))
            sizes = len(request.source), len(past), len(request.forced), request.limit
            fields.append((*sizes, 0, 0, -math.inf))
        scores = np.full((len(taken), options.beam), -math.inf)
        scores[:, 0] = 0
        self.searches = np.concatenate([self.searches, np.array(searches, object)])
        self.fields = np.concatenate([self.fields, np.array(fields, _FIELDS)])
        self.scores = np.concatenate([self.scores, scores])
        old, (rows, columns) = self.history, self.history.shape
        self.history = np.full((rows + len(taken), max(columns, *map(len, before))), NOTHING)
        self.history[:rows, -columns:] = old
        for row, past in enumerate(before, rows):
            self.history[row, -len(past) :] = past

    def give_up(self, hopeless: Hopeless) -> None:
        """The next token of each such search is its last."""
        rows = (self.scores > -math.inf).sum(1)
        leaders = self.history[rows.cumsum() - rows]
        for search, fields, row in zip(self.searches, self.fields, leaders, strict=True):
            if hopeless(search.number, row[len(row) - fields["length"] :].tolist()):
                fields["limit"] = fields["length"] + 1

    def advance(self, state: Stepping) -> list[Found]:
        """Extend every hypothesis by a token, and return the searches that this finishes."""
        beam, alive = self.options.beam, self.scores > -math.inf
        owners, each = alive.nonzero()[0], np.arange(len(alive))[:, None]
        rows = Rows(self.history, self.fields["length"][owners], owners, self.searches)
        scores, parents, tokens = self._candidates(state, rows, alive)
        self.fields["length"] += 1

        ends = (tokens == self.vocabulary.end) & (scores > -math.inf)
        if ends.any():
            for i, rank in zip(*ends[:, :beam].nonzero(), strict=True):
                self._offer(i, rows.output_of(parents[i, rank]), scores[i, rank], cut=False)
            scores[ends] = -math.inf
            kept = np.argsort(scores == -math.inf, axis=1, kind="stable")[:, :beam]
            scores, parents, tokens = scores[each, kept], parents[each, kept], tokens[each, kept]
        else:
            scores, parents, tokens = scores[:, :beam], parents[:, :beam], tokens[:, :beam]

        for i in np.flatnonzero(self.fields["length"] >= self.fields["limit"]).tolist():
            for rank in np.flatnonzero(scores[i] > -math.inf):
                output = [*rows.output_of(parents[i, rank]), int(tokens[i, rank])]
                self._offer_cut(i, output, scores[i, rank])
        done = self._settle(scores)
        scores[done] = -math.inf
        alive = scores > -math.inf
        parents = parents[alive]
        self.scores = scores
        self.history = np.concatenate([self.history[parents], tokens[alive][:, None]], axis=1)
        found = self._remove(done) if done.any() else []
        if found or beam > 1:
            state.select(torch.from_numpy(parents))
        return found

    def _candidates(
        self, state: Stepping, rows: Rows, alive: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each search's 2 * beam first extensions at most: (log-probability, row, token)."""
        last = self.history[:, -1].copy()
        if self.vocabulary.continues:
            last[rows.lengths == 0] = self.vocabulary.start
        prediction = state.step(torch.from_numpy(last))
        if self.allocator:
            prediction = Table(prediction.log_probs())
        gains, tokens = self.extender.extend(prediction, rows)
        forced = rows.lengths < self.fields["forced"][rows.owners]
        if forced.any():
            force(prediction, rows, np.flatnonzero(forced), gains, tokens)
        if self.allocator:
            assert isinstance(prediction, Table)
            gains, tokens, owed = self.allocator.extend(prediction, rows, ~forced, gains, tokens)

        (count, beam), k = alive.shape, gains.shape[1]
        if beam == 1 and not self.allocator:
            best = rows.owners[:, None], gains.argmax(1)[:, None]
            return self.scores + gains[best], best[0], tokens[best]
        totals, each = np.full((count, beam * k), -math.inf), np.arange(count)[:, None]
        totals.reshape(count, beam, k)[alive] = self.scores[alive][:, None] + gains
        row_of = alive.cumsum().reshape(count, beam) - 1
        order = np.argsort(-totals, axis=1, kind="stable")
        if self.allocator:
            order = by_turns(order, totals[each, order], owed[row_of[each, order // k], order % k])
        order = order[:, : 2 * beam if beam > 1 else 1]
        parents = row_of[each, order // k]
        return totals[each, order], parents, tokens[parents, order % k]

    def _offer(self, i: int, tokens: list[int], log_prob: float, cut: bool) -> None:
        fields, finished, n = self.fields[i], self.searches[i].finished, self.options.n_best
        fields["ended"] += 1
        score = float(log_prob) / int(fields["length"]) ** self.options.length_penalty
        if score > fields["bar"]:
            finished.append(Hypothesis(tokens, float(log_prob), score, cut))
            finished.sort(key=lambda hypothesis: (hypothesis.cut, -hypothesis.score))
            del finished[n:]
            if len(finished) == n:
                fields["bar"] = finished[-1].score

    def _offer_cut(self, i: int, tokens: list[int], log_prob: float) -> None:
        """An output that has not ended counts only where too few have."""
        search = self.searches[i]
        if len(search.finished) < self.options.n_best and not (
            self.allocator and self.allocator.progress(search.request.phrases, tokens).owed
        ):
            self._offer(i, tokens, log_prob, cut=True)

    def _settle(self, scores: np.ndarray) -> np.ndarray:
        """Which searches are done. Hypotheses that are too far behind get a score of -inf."""
        options, fields = self.options, self.fields
        leader, bar = scores.max(1), fields["bar"]
        done = (leader == -math.inf) | (fields["length"] >= fields["limit"])
        if options.beam == 1:
            return done
        # The log-probability that the bar stands for: now, and at the most favourable length.
        level = bar * fields["length"] ** options.length_penalty
        lowest = np.minimum(level, bar * fields["limit"] ** options.length_penalty)
        done |= leader <= np.where(fields["ended"] >= options.beam, level, lowest)
        if options.prune and options.n_best == 1 and not self.allocator:
            floor = np.maximum(leader, level) - options.prune
            scores[scores < floor[:, None]] = -math.inf
            done |= leader < floor
        return done

    def _remove(self, done: np.ndarray) -> list[Found]:
        found = [(search.number, search.finished) for search in self.searches[done]]
        if not all(finished for _, finished in found):
            raise no_output()
        going = ~done
        self.searches, self.fields = self.searches[going], self.fields[going]
        self.scores = self.scores[going]
        columns = (self.fields["before"] + self.fields["length"]).max(initial=1)
        self.history = self.history[:, -columns:]
        return found
