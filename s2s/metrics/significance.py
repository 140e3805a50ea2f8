"""Confidence intervals and the paired test, for any metric, from statistics alone.

Intervals come from the bootstrap. The test is approximate randomisation: if two systems are equally
good, then swapping their outputs for any rows gives a result that was just as likely. So its level
is exact for any number of rows, which a bootstrap's is not.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.metric import Array

CONFIDENCE = 0.95
POWER = 0.9
"""The chance of catching the drop that is reported as detectable."""
MAX_RESAMPLES = 100_000

_WEIGHTS_AT_ONCE = 1 << 18

Scorer = Callable[[Array], Array]
Interval = tuple[float, float]


class Pair(NamedTuple):
    """One metric's statistics for a system and its baseline, each [units, width]."""

    score: Scorer
    higher_is_better: bool
    system: Array
    baseline: Array


class PValues(NamedTuple):
    one_sided: float
    """The chance of a drop as large as this between equally good systems."""
    two_sided: float
    adjusted: float
    """The chance that any of the metrics or systems would look as bad as this one."""


@dataclass(frozen=True)
class Resampling:
    alpha: float = 0.05
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.alpha <= 0.5:
            raise S2SError(f"--alpha {self.alpha:g}: it must be above 0 and at most 0.5")
        if not 100 <= self.resamples <= MAX_RESAMPLES:
            raise S2SError(f"--resamples {self.resamples}: give from 100 to {MAX_RESAMPLES:,}")
        if self.seed < 0:
            raise S2SError(f"--seed {self.seed}: it must be 0 or more")

    def check_resolution(self, tests: int) -> None:
        """With too few resamples, no drop could ever be significant."""
        if self.resamples < (needed := 2 * tests / self.alpha):
            raise S2SError(
                f"{self.resamples:,} resamples are too few for {tests} comparisons at --alpha "
                f"{self.alpha:g}; give --resamples {needed + 0.5:.0f} or more"
            )

    def bootstrap(self, tables: Sequence[Array]) -> list[Array]:
        """The sums [resamples, width] of each table [units, width], all over the same draws."""

        def draw(random: np.random.Generator, count: int, units: int) -> Array:
            picks = random.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
            return np.bincount(picks.ravel(), minlength=count * units).reshape(count, units)

        return self._weighted_sums(tables, draw)

    def test(self, pairs: Sequence[Pair], systems: int = 1) -> tuple[list[PValues], float]:
        """One system's p-value for each metric, and the one-sided p-value below which it fails.

        Metrics are adjusted by the smallest of their p-values in each swap (Westfall and Young's
        min-P), which costs little power when they agree. Systems share `alpha` equally.
        """
        moved = self._weighted_sums(
            [pair.baseline - pair.system for pair in pairs],
            lambda random, count, units: random.integers(2, size=(count, units), dtype=bool),
        )
        drops = [_drops(pair, sums) for pair, sums in zip(pairs, moved, strict=True)]
        each = [_share_as_large(own) for own in drops]
        smallest = np.min(each, axis=0)
        found = [
            PValues(
                float(shares[0]),
                float(np.mean(abs(own) >= abs(own[0]))),
                min(systems * float(np.mean(smallest <= shares[0])), 1.0),
            )
            for own, shares in zip(drops, each, strict=True)
        ]
        return found, float(np.sort(smallest)[int(len(smallest) * self.alpha / systems)])

    def _weighted_sums(
        self, tables: Sequence[Array], draw: Callable[[np.random.Generator, int, int], Array]
    ) -> list[Array]:
        whole = np.hstack(tables).astype(np.float64)  # Sums of integers are exact below 2**53.
        random, step = np.random.default_rng(self.seed), max(_WEIGHTS_AT_ONCE // len(whole), 1)
        sums = [
            draw(random, min(step, self.resamples - done), len(whole)).astype(np.float64) @ whole
            for done in range(0, self.resamples, step)
        ]
        return np.hsplit(np.vstack(sums), np.cumsum([table.shape[1] for table in tables[:-1]]))


def interval(scores: Array) -> Interval:
    """The middle of the bootstrap's scores, less any that are undefined."""
    defined = np.sort(scores[np.isfinite(scores)])
    cut = int(len(defined) * (1 - CONFIDENCE) / 2)
    return float(defined[cut]), float(defined[-1 - cut])


def detectable_drop(differences: Array, level: float, tolerance: float) -> float | None:
    """The true drop that fails the gate with chance `POWER`, for systems that differ as these do.

    Systems that score alike on every row give no measure of the noise.
    """
    error, quantile = float(differences[np.isfinite(differences)].std()), NormalDist().inv_cdf
    if error < 1e-12:
        return None
    return max(quantile(1 - min(level, 0.5)) * error, tolerance) + quantile(POWER) * error


def _drops(pair: Pair, moved: Array) -> Array:
    """The real drop, then the drop after each swap."""
    moved = np.vstack([np.zeros_like(moved[0]), moved])
    gains = pair.score(pair.system.sum(0) + moved) - pair.score(pair.baseline.sum(0) - moved)
    # Rounding keeps ties as ties.
    return np.nan_to_num(np.round(-gains if pair.higher_is_better else gains, 10))


def _share_as_large(values: Array) -> Array:
    return (len(values) - np.searchsorted(np.sort(values), values)) / len(values)
