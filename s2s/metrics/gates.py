"""Bounds that a score must keep to."""

import math
from dataclasses import dataclass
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
