"""Long audio as overlapping windows, and their outputs joined into one run of frames."""

from dataclasses import dataclass
from typing import Self

import numpy as np

WHOLE_SECONDS = 35.0
"""No longer clip goes through a network in one piece, unless the user asks."""
WINDOW_SECONDS = (4.0, 30.0)
"""The range of a window, within which it is as long as the longest training clip."""
OVERLAP_SHARE, OVERLAP_SECONDS = 0.4, 4.0
"""Windows overlap by the lesser of these."""


@dataclass(frozen=True)
class Layout:
    """All are counted in encoded frames."""

    whole: int
    """The longest recording that is not cut."""
    window: int
    overlap: int

    @property
    def advance(self) -> int:
        return self.window - self.overlap

    @classmethod
    def fitting(cls, frame_seconds: float, longest_seconds: float, asked: float | None) -> Self:
        """A network is at its best on audio as long as what it has learnt from."""
        shortest, longest = WINDOW_SECONDS
        window = asked or min(max(longest_seconds or longest, shortest), longest)
        whole = asked or min(1.5 * window, WHOLE_SECONDS)
        overlap = min(OVERLAP_SHARE * window, OVERLAP_SECONDS)
        return cls(*(round(seconds / frame_seconds) for seconds in (whole, window, overlap)))


class Joiner:
    """Takes the windows' log-probabilities in order, and gives each frame once."""

    def __init__(self, advance: int, blank: int) -> None:
        self._advance, self._blank = advance, blank
        self._held: np.ndarray | None = None
        """The end of the last window, which the next one covers too."""
        self._start = 0

    def add(self, log_probs: np.ndarray, start: int, last: bool) -> np.ndarray:
        """The frames that are now settled. `start` is where the window begins."""
        following = start + self._advance
        if self._held is not None:
            own = log_probs[self._start - start :]
            shared = min(len(own), len(self._held))
            cut = best_join(self._held[:shared], own[:shared], self._blank)
            log_probs, start = np.concatenate([self._held[:cut], own[cut:]]), self._start
        settled = len(log_probs) if last else following - start
        self._held, self._start = log_probs[settled:].copy(), start + settled
        return log_probs[:settled]


def best_join(earlier: np.ndarray, later: np.ndarray, blank: int) -> int:
    """The frame from which to take `later`, of two outputs for the same audio.

    A token's spike shifts between windows, and a join between its two places would lose or double
    it. So the join goes where both say blank, and agree on the tokens before and after. Near the
    middle is better, as each window hears least well at its edge.
    """
    count = len(earlier)
    if count < 4:
        return count // 2
    paths = np.stack([earlier.argmax(1), later.argmax(1)])
    spoken = (paths != blank).any(0) + 4.0 * (paths[0] != paths[1])
    before, gap_before = _disagreement(paths, blank)
    after, gap_after = (side[::-1] for side in _disagreement(paths[:, ::-1], blank))
    cuts = np.arange(1, count)
    silence = np.minimum(gap_before[:-1], gap_after[1:]) / count
    cost = spoken[:-1] + spoken[1:] + 2 * (before[:-1] + after[1:]) - 4 * np.minimum(silence, 0.1)
    return int(cuts[np.argmin(cost + 6 * (2 * cuts / count - 1) ** 4)])


def _disagreement(paths: np.ndarray, blank: int) -> tuple[np.ndarray, np.ndarray]:
    """At each frame: how unlike the paths' last tokens are, from 0 to 1, and how far back."""
    frames = np.arange(paths.shape[1])
    places = np.maximum.accumulate(np.where(paths != blank, frames, 0), axis=1)
    tokens = np.take_along_axis(paths, places, axis=1)
    apart = np.minimum(4 * np.abs(places[0] - places[1]) / len(frames), 1)
    return np.where(tokens[0] == tokens[1], apart, 1.0), frames - places.max(0)
