"""Forced alignment."""

from collections.abc import Sequence

import numpy as np

from s2s.search.ctc.results import Result


def align(
    log_probs: np.ndarray, tokens: Sequence[int], spellings: Sequence[bytes], blank: int
) -> Result:
    """The likeliest alignment of `tokens` (with no end token). S2SError if there is none."""
    raise NotImplementedError
