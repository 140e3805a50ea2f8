"""The plain case of `beam.py` in tensors of fixed shapes, so that a step is one CUDA graph.

It gives the same results, and is tested to. The searches of a batch begin together. As they end,
the rest move up, and the steps go on with a graph for half as many.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from s2s import ops
from s2s.models.seq2seq import FixedState, Room
from s2s.ops import Packed
from s2s.search.beam import Found, no_output
from s2s.search.extensions import Vocabulary, check_finite
from s2s.search.options import SearchOptions
from s2s.search.requests import Hypothesis, Request

LONGEST = 1024
WIDEST_BEAM = 15
TOKENS_A_ROW = 96
"""A batch's sources and the limits of its outputs come to this many, for each of its rows."""
_FEWEST_MOVED = 16

_idle: WeakKeyDictionary[ops.Operations, dict[Any, "_Batch"]] = WeakKeyDictionary()
"""Graphs hold rounded weights, so they last as long as the operations do."""


def suits(options: SearchOptions, vocabulary: Vocabulary, requests: Sequence[Request]) -> bool:
    special = options.sample or options.no_repeat or options.prune or vocabulary.continues
    plain = options.n_best == options.repetition_penalty == 1 and options.beam <= WIDEST_BEAM
    return (
        plain
        and not special
        and all(
            not (r.forced or r.phrases) and max(r.limit, len(r.source)) <= LONGEST for r in requests
        )
    )


def search_fixed(
    model: Any,
    vocabulary: Vocabulary,
    options: SearchOptions,
    requests: Sequence[Request],
    rows: int,
) -> Iterator[Found]:
    """`model` has `start_fixed`, and a batch has `rows` hypotheses at most."""
    idle, beam = _idle.setdefault(ops.active(), {}), options.beam
    rules = beam, options.length_penalty, options.min_length + vocabulary.opening
    key = model, rules, vocabulary.start, vocabulary.end, tuple(vocabulary.banned)
    batch = idle.pop(key, None)  # Another thread then makes its own.
    idle.clear()
    waiting = sorted(enumerate(requests), key=lambda numbered: numbered[1].limit)
    costs = np.cumsum([0, *(len(r.source) + r.limit * beam for _, r in waiting)])
    start = 0
    while start < len(waiting):
        fitting = int(costs.searchsorted(costs[start] + rows * TOKENS_A_ROW, "right")) - 1 - start
        taken = waiting[start : start + max(min(fitting, rows // beam), 1)]
        sources, limits = (
            Packed.of([r.source for _, r in taken]),
            np.array([r.limit for _, r in taken]),
        )
        room = Room.holding(sources, limits, beam, batch.room if batch else None)
        if not batch or room != batch.room:
            del batch
            batch = _Batch(model, room, vocabulary, *rules[1:])
        yield from batch.run(np.array([number for number, _ in taken]), sources, limits)
        start += len(taken)
    if batch:
        idle[key] = batch


class _Batch:
    """Only the first `count` searches take part in a step. One that is done has no finite score."""

    def __init__(
        self, model: Any, room: Room, vocabulary: Vocabulary, penalty: float, shortest: int
    ) -> None:
        self.room, self._vocabulary, self._penalty, self._shortest = (
            room,
            vocabulary,
            penalty,
            shortest,
        )
        self._state: FixedState = model.start_fixed(room)
        self._banned = torch.tensor(vocabulary.banned, dtype=torch.int64)
        self._record, self._graphs = ops.active().recorder(), dict[int, Callable[[], None]]()
        zeros = partial(torch.zeros, device=next(model.parameters()).device, dtype=torch.int64)
        count, beam, longest = room.sources, room.beam, room.longest_output
        self._length, self._status = zeros(()), zeros(2, dtype=torch.float64)
        """The status is how many searches go on, and a sum that is finite if the model is."""
        self._last, self._history = (
            zeros(count, beam),
            zeros(count, beam, longest, dtype=torch.int32),
        )
        self._scores = zeros(count, beam, dtype=torch.float64)
        self._limits, self._ended = zeros(count, dtype=torch.float64), zeros(count)
        self._best_tokens = zeros(count, longest, dtype=torch.int32)
        self._best = zeros(count, 4, dtype=torch.float64)
        """Its score, its log-probability, its length, and its last token, which is kept apart."""

    def run(self, numbers: np.ndarray, sources: Packed, limits: np.ndarray) -> Iterator[Found]:
        self._state.begin(sources, limits)
        self._limits.fill_(1)[: len(limits)] = torch.from_numpy(limits)
        self._scores.fill_(-math.inf)[: len(limits), 0] = 0
        self._last.fill_(self._vocabulary.start)
        self._best.fill_(-math.inf)
        for each in (self._ended, self._length, self._status):
            each.zero_()
        count = _power_of_two(len(numbers))
        while len(numbers):
            self._advance(count)
            going, total = self._status.tolist()
            check_finite(total)
            if not going or _FEWEST_MOVED <= count // 2 >= going:
                alive = self._scores[:count, 0].cpu() > -math.inf
                done = ~alive[: len(numbers)].numpy()
                yield from self._results(numbers, done)
                numbers, count = numbers[~done], max(_power_of_two(int(going)), _FEWEST_MOVED)
                if going:
                    self._keep(alive.argsort(descending=True, stable=True)[:count])

    def _advance(self, count: int) -> None:
        if count in self._graphs:
            return self._graphs[count]()
        self._step(count)  # Which compiles, and rounds the weights.
        assert self._record
        self._graphs[count] = self._record(partial(self._step, count))
        return None

    def _step(self, count: int) -> None:
        beam, end, length = self.room.beam, self._vocabulary.end, self._length
        scores, history = self._scores[:count], self._history[:count].flatten(0, 1)
        positions = (length * (scores[:, :1] > -math.inf)).expand(-1, beam).flatten()
        prediction = self._state.step(self._last[:count].flatten(), positions)
        gains, tokens = prediction.top(beam + (beam > 1 or self._shortest > 0), self._banned)
        self._status[1] += gains[:, 0].sum()
        gains = gains.masked_fill((tokens == end) & (length < self._shortest), -math.inf)
        ranked = (scores.view(-1, 1) + gains).view(count, -1).sort(descending=True, stable=True)
        totals, order = (each[:, : 2 * beam if beam > 1 else 1] for each in ranked)
        firsts = torch.arange(0, count * beam, beam, device=order.device)[:, None]
        parents, tokens = firsts + order // gains.shape[1], tokens.view(count, -1).gather(1, order)
        length += 1

        ends = (tokens == end) & (totals > -math.inf)
        self._offer(ends[:, :beam], totals, parents, tokens, history)
        totals = totals.masked_fill(ends, -math.inf)
        kept = totals.argsort(descending=True, stable=True)[:, :beam]
        totals, parents, tokens = (each.gather(1, kept) for each in (totals, parents, tokens))
        scores.copy_(totals.masked_fill(self._are_done(totals[:, 0])[:, None], -math.inf))
        if beam > 1:
            history.copy_(history[parents.flatten()])
            self._state.follow(parents.flatten())
        history.scatter_(1, positions[:, None], tokens.int().view(-1, 1))
        self._last[:count] = tokens
        self._status[0] = (scores[:, 0] > -math.inf).sum()

    def _offer(
        self, ends: Tensor, totals: Tensor, parents: Tensor, tokens: Tensor, history: Tensor
    ) -> None:
        """The first that ends. At its limit, a search with no result takes its first of all."""
        own, length = slice(len(ends)), self._length.double()
        self._ended[own] += ends.sum(1)
        has_end, rank = ends.byte().max(1, keepdim=True)
        total, parent, token = (each.gather(1, rank) for each in (totals, parents, tokens))
        score, bar = total / length**self._penalty, self._best[own, :1]
        is_cut = (length >= self._limits[own, None]) & (bar == -math.inf)
        better = (has_end.bool() | is_cut) & (score > bar)
        found = torch.cat([score, total, length.expand_as(total), token.double()], dim=1)
        self._best[own] = found.where(better, self._best[own])
        self._best_tokens[own] = history[parent[:, 0]].where(better, self._best_tokens[own])

    def _are_done(self, leader: Tensor) -> Tensor:
        own, length = slice(len(leader)), self._length.double()
        limits, bar = self._limits[own], self._best[own, 0]
        level = bar * length**self._penalty
        lowest = level.minimum(bar * limits**self._penalty)
        return (length >= limits) | (
            leader <= level.where(self._ended[own] >= self.room.beam, lowest)
        )

    def _results(self, numbers: np.ndarray, done: np.ndarray) -> Iterator[Found]:
        best = self._best[: len(done)].cpu().numpy()[done]
        if (best[:, 0] == -math.inf).any():
            raise no_output()
        rows = self._best_tokens[: len(done), : int(best[:, 2].max())].cpu().numpy()[done].tolist()
        for number, row, numbers_of in zip(
            numbers[done].tolist(), rows, best.tolist(), strict=True
        ):
            score, log_prob, length, last = numbers_of
            cut = last != self._vocabulary.end
            yield (
                number,
                [Hypothesis(row[: int(length) - 1] + [int(last)] * cut, log_prob, score, cut)],
            )

    def _keep(self, searches: Tensor) -> None:
        searches, beam = searches.to(self._last.device), self.room.beam
        self._state.keep(
            (searches[:, None] * beam + torch.arange(beam, device=searches.device)).flatten()
        )
        for each in (
            self._last, self._history, self._scores, self._limits, self._ended, self._best,
            self._best_tokens,
        ):  # fmt: skip
            each[: len(searches)] = each[searches]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
