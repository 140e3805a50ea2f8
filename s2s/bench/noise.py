"""Whether a figure is worse than its baseline by more than noise explains.

Noise scales a figure, so all of this works on logarithms. Parts of one run share that run's luck,
and agree far better than two runs do: their spread alone would raise false alarms. The spread
between runs is therefore an assumed one, pooled with that of the baseline's runs (the conjugate
prior of a variance), and a new run is tested against Student's prediction interval.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, variance

import numpy as np

from s2s.bench.result import Measure

PRIOR_RUNS = 6
"""The degrees of freedom that the assumed noise counts for."""


@dataclass(frozen=True)
class Change:
    baseline: float
    """The geometric mean of its runs."""
    value: float
    worse_percent: float
    """By how much a rate fell, or time or memory rose. Negative for an improvement."""
    noise_percent: float
    """The least `worse_percent` that would be significant."""
    steady_noise_percent: float
    """The same, had this run been no more erratic than the baseline's."""
    p_value: float


def change(old: Sequence[Measure], new: Measure, assumed: float, level: float) -> Change:
    """`assumed` is the relative standard deviation between runs, and `level` is one-sided."""
    logs, within = [math.log(it.value) for it in old], fmean(map(_variance_within, old))
    freedom = PRIOR_RUNS + len(old) - 1
    squares = variance(logs) * (len(old) - 1) if len(old) > 1 else 0.0
    per_run = (PRIOR_RUNS * (assumed**2 + within) + squares) / freedom
    # The baseline's mean is uncertain too, and this run may have been more disturbed than those.
    steady = per_run * (1 + 1 / len(old))
    error = math.sqrt(steady + max(_variance_within(new) - within, 0))
    worse = -1 if new.kind == "rate" else 1
    shift = math.log(new.value) - fmean(logs)
    angles, tails = _student(freedom)
    critical = math.sqrt(freedom) * math.tan(np.interp(-level, -tails, angles))
    angle = math.atan2(worse * shift, error * math.sqrt(freedom))

    def least(error: float) -> float:
        return 100 * worse * math.expm1(min(worse * critical * error, 50))

    return Change(
        baseline=math.exp(fmean(logs)),
        value=new.value,
        worse_percent=100 * worse * math.expm1(shift),
        noise_percent=least(error),
        steady_noise_percent=least(math.sqrt(steady)),
        p_value=float(np.interp(angle, angles, tails)),
    )


def _variance_within(measure: Measure) -> float:
    """Of the mean of one run's samples."""
    count = len(measure.samples)
    return float(np.var(np.log(measure.samples), ddof=1)) / count if count > 1 else 0.0


@cache
def _student(freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """Angles a, and P(T > sqrt(freedom) tan a). The angle's density is cos(a)^(freedom - 1)."""
    edges = np.linspace(-math.pi / 2, math.pi / 2, 4001)
    masses = np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)
    return edges, np.append(np.cumsum(masses[::-1])[::-1], 0) / masses.sum()
