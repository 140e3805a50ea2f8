"""A training log of any length, reduced to a few hundred points for each of its numbers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any

import numpy as np

AXES = ("step", "seconds", "tokens", "epoch")
"""The log's running totals, against which its other numbers are drawn."""
MAX_POINTS = 300
MAX_KEYS = 1000

_ENTRIES_AT_ONCE = 4096
_LARGEST = 1e100  # Sums and differences of smaller numbers stay finite.


class Curve:
    """Each point stands for `width` consecutive values: their mean, least and greatest."""

    def __init__(self) -> None:
        self.count = 0
        self.width = 1
        self._starts = np.empty(0, int)  # How many values came before each point.
        self._sums = np.empty((0, 1 + len(AXES)))  # Of the values, then of their places.
        self.low = self.high = np.empty(0)

    def add(self, rows: np.ndarray) -> None:
        """`rows` is [values, 1 + axes]: each value and its place on every axis."""
        starts = np.concatenate([self._starts, self.count + np.arange(len(rows))])
        self.count += len(rows)
        while self.count > MAX_POINTS * self.width:
            self.width *= 2
        groups = np.flatnonzero(np.diff(starts // self.width, prepend=-1))
        self._starts = starts[groups]
        self._sums = np.add.reduceat(np.concatenate([self._sums, rows]), groups)
        self.low = np.minimum.reduceat(np.concatenate([self.low, rows[:, 0]]), groups)
        self.high = np.maximum.reduceat(np.concatenate([self.high, rows[:, 0]]), groups)

    @property
    def mean(self) -> np.ndarray:
        return self._sums[:, 0] / np.diff(self._starts, append=self.count)

    def places(self, axis: str) -> np.ndarray:
        """NaN where the log does not say."""
        return self._sums[:, 1 + AXES.index(axis)] / np.diff(self._starts, append=self.count)


def read_curves(entries: Iterable[Mapping[str, Any]]) -> dict[str, Curve]:
    """A curve for every key that has numbers. True counts as 1, and null is left out."""
    curves: dict[str, Curve] = {}
    for block in batched(entries, _ENTRIES_AT_ONCE):
        columns: dict[str, np.ndarray] = defaultdict(np.full(len(block), np.nan).copy)
        for index, entry in enumerate(block):
            for key, value in entry.items():
                wanted = key in columns or len(columns) < MAX_KEYS
                if wanted and isinstance(value, (int, float)) and abs(value) < _LARGEST:
                    columns[key][index] = value
        places = [columns[axis] for axis in AXES]
        for key, values in columns.items():
            if key not in AXES and (key in curves or len(curves) < MAX_KEYS):
                rows = np.column_stack([values, *places])[~np.isnan(values)]
                curves.setdefault(key, Curve()).add(rows)
    return curves
