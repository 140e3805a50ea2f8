"""Choosing the language model's weight and the word bonus on saved outputs."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.search import CtcSearch

WEIGHTS = (0.0, 0.4, 0.8, 1.2, 1.6, 2.4)
BONUSES = (-2.0, 0.0, 2.0, 4.0)

_STEPS = ((0.4, 2.0), (0.2, 1.0), (0.1, 0.5))
_MOVES = 4  # At each size of step, so that the best may lie outside the first grid.


class Trial(NamedTuple):
    lm_weight: float
    word_bonus: float
    wer: float
    """In percent."""


class Tuning(NamedTuple):
    best: Trial
    trials: list[Trial]


def tune(
    search: CtcSearch,
    outputs: Sequence[np.ndarray],
    references: Sequence[str],
    threads: int | None = None,
    normalize: Callable[[str], str] = str.casefold,
) -> Tuning:
    """`outputs` holds each utterance's log-probabilities. `threads` is all cores by default."""
    import jiwer

    if not search.has_lm:
        raise S2SError("there are no weights to tune without a language model")
    if len(outputs) != len(references):
        raise S2SError(f"there are {len(outputs)} outputs and {len(references)} references")

    def spaced(text: str) -> str:
        return b" ".join(search.labels.words_of(normalize(text))).decode()

    expected = [spaced(reference) for reference in references]
    if not (total := sum(len(text.split()) for text in expected)):
        raise S2SError("the references have no words to tune on")

    def trial(point: tuple[float, float]) -> Trial:
        own = search.with_options(lm_weight=point[0], word_bonus=point[1], n_best=1, lattice=False)
        found = jiwer.process_words(expected, [spaced(own.decode(o).text) for o in outputs])
        return Trial(
            *point, 100 * (found.substitutions + found.deletions + found.insertions) / total
        )

    start = (search.options.lm_weight, search.options.word_bonus)
    trials: dict[tuple[float, float], Trial] = {}
    with ThreadPoolExecutor(threads or os.cpu_count()) as pool:

        def best_with(points: Sequence[tuple[float, float]]) -> Trial:
            """Among equals, the nearest to the search's own weights."""
            new = [point for point in dict.fromkeys(points) if point not in trials]
            trials.update(zip(new, pool.map(trial, new), strict=True))
            return min(
                trials.values(),
                key=lambda t: (t.wer, 5 * abs(t[0] - start[0]) + abs(t[1] - start[1])),
            )

        best = best_with([start, *product(WEIGHTS, BONUSES)])
        for weight, bonus in _STEPS:
            for _ in range(_MOVES):
                weights = [max(round(best.lm_weight + i * weight, 6), 0.0) for i in (-1, 0, 1)]
                bonuses = [round(best.word_bonus + i * bonus, 6) for i in (-1, 0, 1)]
                best = best_with(list(product(weights, bonuses)))
    return Tuning(best, sorted(trials.values()))
