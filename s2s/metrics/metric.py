"""What every metric offers: statistics for each segment, and a score for their sum.

The statistics are integers, so any part of a test set, summed in any order, scores exactly as it
would alone. Streaming, groups of rows and resampling all rest on that.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from s2s.metrics.scripts import Script

Statistics = Sequence[int]


@dataclass(frozen=True)
class Settings:
    """All that a score depends on beside the text. The signature echoes it."""

    script: Script
    references: int = 1
    """How many references each segment has."""
    tokenizer: str | None = None
    """BLEU's tokenizer, where it is not to be the script's own."""
    lowercase: bool = False
    context: str | None = None
    """What a language model saw before each line."""


class Metric(Protocol):
    signature: str
    """`key:value` fields joined by `|`. Scores compare only when their signatures are equal."""

    def statistics(
        self, hypotheses: Sequence[Any], references: Sequence[Sequence[str]]
    ) -> list[Statistics]:
        """One row for each hypothesis. `references[i]` are the references of `hypotheses[i]`."""

    def score(self, totals: Statistics) -> float:
        """The score of summed statistics, in percent. NaN where it is undefined."""


def total(statistics: Iterable[Statistics]) -> Statistics:
    return [sum(column) for column in zip(*statistics, strict=True)]


def joint_signature(signatures: Iterable[str]) -> str:
    """The signature of a sum over sets of rows that may each have had their own settings.

    >>> joint_signature(["nrefs:1|tok:zh", "nrefs:1|tok:13a"])
    'nrefs:1|tok:13a+zh'
    """
    values: dict[str, set[str]] = {}
    for signature in signatures:
        for field in signature.split("|"):
            key, _, value = field.partition(":")
            values.setdefault(key, set()).add(value)
    return "|".join(f"{key}:{'+'.join(sorted(seen))}" for key, seen in values.items())
