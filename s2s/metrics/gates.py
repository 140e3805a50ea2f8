"""Bounds that a score must keep to, alone or against a baseline."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from s2s.errors import S2SError
from s2s.metrics.table import metric_name


@dataclass(frozen=True)
class Gate:
    """A score equal to the limit passes.

    >>> Gate.parse("min", "bleu=30")
    Gate(bound='min', metric='bleu', limit=30.0)
    """

    bound: Literal["min", "max"]
    metric: str
    limit: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", metric_name(self.metric))
        if not math.isfinite(self.limit):
            raise S2SError(f"{self}: the limit must be a finite number")

    def __str__(self) -> str:
        return f"--{self.bound} {self.metric}={self.limit:.12g}"

    @classmethod
    def parse(cls, bound: Literal["min", "max"], text: str) -> "Gate":
        metric, _, limit = text.partition("=")
        try:
            return cls(bound, metric.strip(), float(limit))
        except ValueError:
            example = "bleu=30.5" if bound == "min" else "wer=12.5"
            raise S2SError(f"--{bound} {text}: write METRIC=NUMBER, such as {example}") from None

    def passes(self, score: float) -> bool:
        return score >= self.limit if self.bound == "min" else score <= self.limit


@dataclass(frozen=True)
class Tolerance:
    """How far each metric may fall behind the baseline, in its own points.

    >>> Tolerance.parse(["0.2", "bleu=0.5"]).of("bleu")
    0.5
    """

    default: float = 0.0
    by_metric: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        named = {metric_name(name): points for name, points in self.by_metric.items()}
        object.__setattr__(self, "by_metric", named)
        for points in (self.default, *named.values()):
            if not 0 <= points < math.inf:
                raise S2SError(f"--tolerance {points:g}: it must be a finite number, 0 or more")

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Tolerance":
        points = {}
        for text in texts:
            metric, _, number = text.rpartition("=")
            try:
                points[metric.strip()] = float(number)
            except ValueError:
                raise S2SError(
                    f"--tolerance {text}: write NUMBER or METRIC=NUMBER, such as bleu=0.5"
                ) from None
        return cls(points.pop("", 0.0), points)

    def of(self, metric: str) -> float:
        return self.by_metric.get(metric, self.default)
