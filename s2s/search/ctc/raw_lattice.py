"""From a decoder's lattice, which has an arc for each frame, to one with an arc for each word."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from s2s.errors import S2SError
from s2s.search.ctc.labels import Run
from s2s.search.ctc.lattice import Arc, Lattice
from s2s.search.ctc.results import Word

_START, _END = -1, -2


class _Step(NamedTuple):
    target: int
    label: int
    """The model's, or -1 if the step takes no frame."""
    word: int
    """0 is none, and -1 ends the utterance."""
    lm: float
    acoustic: float
    """Scaled."""


def word_lattice(raw: Any, words: Mapping[int, str], blank: int, scale: float) -> Lattice:
    """A word's arc runs from its label in the graph to the next word's label."""
    steps = _read(raw)
    successors = {state: [step.target for step in own] for state, own in steps.items()}
    try:
        order = list(TopologicalSorter(successors).static_order())[::-1]
    except CycleError:
        raise S2SError("the graph has a loop that takes no frame; remove its epsilons") from None
    ranks, times = {state: rank for rank, state in enumerate(order)}, {_START: 0}
    for state in order:
        for step in steps[state] if state in times else ():
            times[step.target] = times[state] + (step.label >= 0)

    def arc(target: int, word: int, trail: Any) -> Arc:
        runs: list[Run] = []
        lm = acoustic = 0.0
        while trail:
            step, trail = trail
            lm, acoustic, end = lm + step.lm, acoustic + step.acoustic, times[step.target]
            if step.label not in (-1, blank):
                runs.append((step.label, end - 1, end, step.acoustic / scale))
        runs.reverse()
        named = timed(words[word], joined(runs), times[target]) if word > 0 else None
        return Arc(target, named, tuple(runs), lm + acoustic, acoustic / scale, lm)

    arcs: dict[int, list[Arc]] = {}
    waiting = [_START]
    while waiting:
        if (source := waiting.pop()) in arcs:
            continue
        arcs[source] = []
        # For each state, and the word on the way to it: the best score, and its steps.
        reached: dict[tuple[int, int], tuple[float, Any]] = {(source, 0): (0.0, None)}
        heap = [(ranks[source], source, 0)]
        while heap:
            _, state, word = heapq.heappop(heap)
            score, trail = reached[state, word]
            if word and (state == _END or any(step.word for step in steps[state])):
                arcs[source].append(arc(state, word, trail))
                waiting.append(state)
            for step in steps[state]:
                if (word and step.word) or not (word or step.word or source == _START):
                    continue
                key, total = (step.target, word or step.word), score + step.lm + step.acoustic
                if key not in reached:
                    heapq.heappush(heap, (ranks[step.target], *key))
                if key not in reached or total > reached[key][0]:
                    reached[key] = total, (step, trail)
    return Lattice.sorted(arcs, times, _START, _END, blank, scale)


def _read(raw: Any) -> dict[int, list[_Step]]:
    """Through OpenFst's text form, as the library cannot list a lattice's arcs."""
    steps = defaultdict(list, {_START: [_Step(raw.start, -1, 0, 0.0, 0.0)]})
    for line in raw.to_str(show_weight_one=True).splitlines():
        state, *numbers, costs = line.split()
        target, label, word = map(int, numbers or (_END, 0, -1))
        lm, acoustic = (-float(cost) for cost in costs.split(","))
        if math.isfinite(lm + acoustic):
            steps[int(state)].append(_Step(target, label - 1, word, lm, acoustic))
    return steps


def joined(frames: list[Run]) -> list[Run]:
    """Runs, from their single frames."""
    runs: list[Run] = []
    for label, start, end, peak in frames:
        if runs and (runs[-1][0], runs[-1][2]) == (label, start):
            _, start, _, earlier = runs.pop()
            peak = max(peak, earlier)
        runs.append((label, start, end, peak))
    return runs


def timed(text: str, runs: list[Run], otherwise: int) -> Word:
    start, end = (runs[0][1], runs[-1][2]) if runs else (otherwise, otherwise)
    return Word(text, start, end, math.exp(min(sum(run[3] for run in runs), 0.0)))
