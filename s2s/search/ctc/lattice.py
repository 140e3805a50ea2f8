"""Word lattices: their best paths, determinization, and oracle error rates."""

import heapq
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import count, islice
from typing import Any, NamedTuple, Self

import numpy as np

from s2s.search.ctc.labels import Run
from s2s.search.ctc.options import LatticeOptions
from s2s.search.ctc.results import Result, Word

log = logging.getLogger(__name__)

_GROWTH = 20
"""Determinization narrows its beam rather than make this many times as many states."""

Subset = tuple[tuple[int, float, float, float], ...]
"""States of another lattice, each with the score, acoustic and lm that it is still owed."""


class Arc(NamedTuple):
    target: int
    word: Word | None
    """None on the arcs into the last state, which end the utterance."""
    runs: tuple[Run, ...]
    score: float
    acoustic: float
    lm: float


@dataclass(frozen=True)
class Lattice:
    """Paths run from state 0 up to the last, and their arcs' scores add up to a result's."""

    arcs: list[list[Arc]]
    """Those that leave each state."""
    times: list[int]
    """Each state's frame."""
    blank: int
    acoustic_scale: float = 1.0
    """What `acoustic` is multiplied by, in `score`."""

    @classmethod
    def sorted(
        cls,
        arcs: Mapping[int, list[Arc]],
        times: Sequence[int] | Mapping[int, int],
        start: int,
        end: int,
        blank: int,
        acoustic_scale: float = 1.0,
    ) -> Self:
        """From states in any order, which `start` all reaches. Dead ends are left out."""
        live = {end: 0}  # Numbered from the end.
        successors = {state: [arc.target for arc in own] for state, own in arcs.items()}
        for state in TopologicalSorter(successors).static_order():
            if any(target in live for target in successors.get(state, ())):
                live[state] = len(live)
        last, order = live[start], list(live)[::-1]
        kept = [
            [Arc(last - live[a.target], *a[1:]) for a in arcs.get(state, ()) if a.target in live]
            for state in order
        ]
        return cls(kept, [times[state] for state in order], blank, acoustic_scale)

    @classmethod
    def of_path(cls, result: Result, frames: int, blank: int, acoustic_scale: float = 1.0) -> Self:
        arcs = [[Arc(i, word, (), 0.0, 0.0, 0.0)] for i, word in enumerate(result.words, 1)]
        end = Arc(len(arcs) + 1, None, (), result.score, result.acoustic, result.lm)
        times = [0, *(word.end for word in result.words), frames]
        return cls([*arcs, [end], []], times, blank, acoustic_scale)

    @cached_property
    def remaining(self) -> list[float]:
        """The best score from each state to the end."""
        best = [0.0] * len(self.arcs)
        for state in range(len(best) - 2, -1, -1):
            best[state] = max(arc.score + best[arc.target] for arc in self.arcs[state])
        return best

    def count_paths(self) -> int:
        paths = [1] * len(self.arcs)
        for state in range(len(paths) - 2, -1, -1):
            paths[state] = sum(paths[arc.target] for arc in self.arcs[state])
        return paths[0]

    def paths(self) -> Iterator[list[Arc]]:
        """The best path of each sequence of words, from the best."""
        remaining, age = self.remaining, count(0, -1)  # Among equals, the newest goes on.
        prefixes: dict[tuple[int, str | None], int] = {}
        seen = set()
        heap: list[tuple[float, int, int, int, Any]] = [(0.0, next(age), 0, -1, None)]
        while heap:
            behind, _, state, prefix, trail = heapq.heappop(heap)
            if (state, prefix) in seen:
                continue
            seen.add((state, prefix))
            for arc in self.arcs[state]:
                loss = remaining[state] - (arc.score + remaining[arc.target])
                longer = prefixes.setdefault((prefix, arc.word and arc.word.text), len(prefixes))
                heapq.heappush(heap, (behind + loss, next(age), arc.target, longer, (arc, trail)))
            if not self.arcs[state]:
                path = []
                while trail:
                    arc, trail = trail
                    path.append(arc)
                yield path[::-1]

    def results(self) -> Iterator[Result]:
        return map(result_of, self.paths())

    def oracle_errors(self, reference: Sequence[str]) -> int:
        """The fewest word errors of any path."""
        words, steps = np.array(reference, dtype=object), np.arange(len(reference) + 1)
        rows = {0: steps}  # For each state, the errors against each prefix of the reference.
        for state, arcs in enumerate(self.arcs):
            row = np.minimum.accumulate(rows.pop(state) - steps) + steps
            for arc in arcs:
                after = row + bool(arc.word)
                if arc.word:
                    after[1:] = np.minimum(after[1:], row[:-1] + (words != arc.word.text))
                rows[arc.target] = np.minimum(rows.get(arc.target, after), after)
        return int(row[-1])

    def determinized(self, beam: float) -> Self:
        """With one path for each sequence of words, and only arcs of paths within `beam`."""
        while not (lattice := self._determinized(beam)):
            beam /= 2
            log.info("a lattice grew too large, so its beam is narrowed to %.3g", beam)
        return lattice

    def _determinized(self, beam: float) -> Self | None:
        """By weighted subsets (Mohri 1997), in an order that knows each one's best way in."""
        remaining = self.remaining
        least = remaining[0] - beam
        subsets: list[Subset] = [((0, 0.0, 0.0, 0.0),)]
        numbers, reached, heap = {subsets[0]: 0}, {0: 0.0}, [(0, 0)]
        arcs: dict[int, list[Arc]] = {}
        while heap:
            if len(subsets) > _GROWTH * len(self.arcs) + 1000 and beam > 1e-3:
                return None
            number = heapq.heappop(heap)[1]
            by_word: dict[str | None, dict[int, Arc]] = {}
            for state, score, acoustic, lm in subsets[number]:
                for target, word, runs, *own in self.arcs[state]:
                    arc = Arc(target, word, runs, score + own[0], acoustic + own[1], lm + own[2])
                    if reached[number] + arc.score + remaining[target] >= least - 1e-3:
                        rivals = by_word.setdefault(word and word.text, {})
                        if target not in rivals or rivals[target].score < arc.score:
                            rivals[target] = arc
            arcs[number] = []
            for rivals in by_word.values():
                best = max(rivals.values(), key=lambda arc: arc.score + remaining[arc.target])
                subset = tuple(_owed(rivals[target], best) for target in sorted(rivals))
                target = numbers.setdefault(subset, len(subsets))
                if target == len(subsets):
                    subsets.append(subset)
                    heapq.heappush(heap, (subset[0][0], target))
                reached[target] = max(reached.get(target, -math.inf), reached[number] + best.score)
                arcs[number].append(best._replace(target=target))
        times = [min(self.times[state] for state, *_ in subset) for subset in subsets]
        end = numbers[((len(self.arcs) - 1, 0.0, 0.0, 0.0),)]
        return self.sorted(arcs, times, 0, end, self.blank, self.acoustic_scale)


def _owed(arc: Arc, paid: Arc) -> tuple[int, float, float, float]:
    score, acoustic, lm = (round(a - b, 6) for a, b in zip(arc[3:], paid[3:], strict=True))
    return arc.target, score, acoustic, lm


def result_of(path: Sequence[Arc]) -> Result:
    words = [arc.word for arc in path if arc.word]
    tokens = [run[0] for arc in path for run in arc.runs]
    score, acoustic, lm = (math.fsum(column) for column in zip(*(a[3:] for a in path), strict=True))
    return Result(words, tokens, score, acoustic, lm)


def with_alternatives(
    best: Result, lattice: Lattice, options: LatticeOptions, ranked: Iterator[Result] | None = None
) -> Result:
    """`best`, with what the options ask for of a lattice that need not be deterministic."""
    n_best = []
    if options.n_best > 1:
        own = [word.text for word in best.words]
        others = (r for r in ranked or lattice.results() if [word.text for word in r.words] != own)
        n_best = [best, *islice(others, options.n_best - 1)]
    pruned = lattice.determinized(options.lattice_beam) if options.lattice else None
    return replace(best, n_best=n_best, lattice=pruned)
