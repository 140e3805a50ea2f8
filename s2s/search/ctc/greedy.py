"""The likeliest label of each frame. It needs no compiled kernel."""

import numpy as np

from s2s.search.ctc.labels import Labels, Run, Settled, runs_of
from s2s.search.ctc.results import Result


class GreedyStream:
    def __init__(self, labels: Labels) -> None:
        self.labels, self.settled = labels, Settled(labels)
        self.frames, self.score = 0, 0.0
        self.last: list[Run] = []
        """The latest run, if there is one, which the next chunk may go on with."""

    def feed(self, log_probs: np.ndarray) -> None:
        log_probs = self.labels.checked(log_probs)
        path = log_probs.argmax(1)
        chosen = log_probs[np.arange(len(path)), path]
        runs = runs_of(path, chosen, self.labels.blank, self.frames)
        if runs and self.last:
            (token, start, end, peak), (other, first, last, top) = self.last[0], runs[0]
            if (token, end) == (other, first):
                runs[0], self.last = (token, start, last, max(peak, top)), []
        runs = self.last + runs
        self.settled.extend(runs[:-1])
        self.last = runs[-1:]
        self.frames += len(path)
        # Summed in order, so that chunking does not change the rounding.
        self.score = float(np.concatenate([[self.score], chosen]).cumsum()[-1])

    def best(self) -> Result:
        return self.settled.result(self.last, self.score, self.score)

    finish = best
