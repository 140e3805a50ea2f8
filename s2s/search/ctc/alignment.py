"""Forced alignment: exact Viterbi search, with checkpoints so that long audio fits in memory."""

import math
from collections.abc import Sequence

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.jit import kernel
from s2s.search.ctc.labels import Labels, Settled, runs_of
from s2s.search.ctc.results import Result
from s2s.search.ngram.jit import Array

MAX_CELLS = 20_000_000_000
"""Frames times tokens: about 85 minutes of speech in characters, at 50 frames a second."""
BLOCK = 1024
"""Frames between checkpoints."""


def align(
    log_probs: np.ndarray, tokens: Sequence[int], spellings: Sequence[bytes], blank: int
) -> Result:
    """The likeliest alignment of `tokens` (with no end token). S2SError if there is none."""
    labels, ids = Labels(spellings, blank), np.array(tokens, np.int64)
    frames = len(log_probs := labels.checked(log_probs))
    if ((ids < 0) | (ids >= labels.size) | (ids == blank)).any():
        raise S2SError("the text to align holds the blank, or a token that the model lacks")
    if frames < (needed := len(ids) + int((ids[1:] == ids[:-1]).sum())):
        raise S2SError(
            f"the text needs {needed:,} frames and the audio has {frames:,}; is it this audio's?"
        )
    if frames * len(ids) > MAX_CELLS:
        raise S2SError(
            f"{frames:,} frames times {len(ids):,} tokens is over the limit of {MAX_CELLS:,} "
            "for one alignment; split the audio and its text"
        )
    # The states are the tokens with blanks around them, after two that nothing reaches.
    states, skips = np.full(2 * len(ids) + 3, blank, np.uint32), np.full(2 * len(ids) + 3, -np.inf)
    states[3::2] = ids
    skips[5::2][ids[1:] != ids[:-1]] = 0
    rows = np.full((2, len(states)), -np.inf)
    rows[0, 2], checkpoints = 0, []
    for start in range(0, frames, BLOCK):
        checkpoints.append(rows[0].copy())
        _viterbi(block := log_probs[start : start + BLOCK], states, skips, rows)
        rows[0] = rows[len(block) % 2]
    state = len(states) - 1 - int(rows[0, -2] > rows[0, -1])
    if (score := float(rows[0, state])) == -math.inf:
        raise S2SError("the model gives the text no probability at all; is it this audio's?")

    path = np.empty(frames, np.int64)
    for start in reversed(range(0, frames, BLOCK)):
        block = log_probs[start : start + BLOCK]
        low = max(state - 2 * len(block) - 2, 0)  # No lower state leads here in time.
        band = slice(low, state + 1)
        rows = np.full((len(block) + 1, state + 1 - low), -np.inf)
        rows[0] = checkpoints.pop()[band]
        _viterbi(block, states[band], skips[band], rows)
        for frame in reversed(range(len(block))):
            path[start + frame] = states[state]
            skip, step, stay = rows[frame, state - low - 2 : state - low + 1].tolist()
            ways = [stay, step, skip + skips[state]]
            state -= ways.index(max(ways))
    runs = runs_of(path, log_probs[np.arange(frames), path], blank)
    return Settled(labels).result(runs, score, score)


@kernel
def _viterbi(log_probs: Array, states: Array, skips: Array, rows: Array) -> None:
    """Fill each row from the one before, going round if there are fewer rows than frames."""
    for frame in range(len(log_probs)):
        old, new, own = rows[frame % len(rows)], rows[(frame + 1) % len(rows)], log_probs[frame]
        for i in range(len(states) - 2):
            new[i + 2] = max(old[i + 2], old[i + 1], old[i] + skips[i + 2]) + own[states[i + 2]]
