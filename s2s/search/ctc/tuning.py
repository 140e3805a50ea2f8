"""Choosing the language model's weight and the word bonus on saved outputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from s2s.search.ctc.search import CtcSearch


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
    raise NotImplementedError
