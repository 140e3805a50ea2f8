"""What every metric offers: statistics for each row, and a score for their sum.

The statistics are integers, so any part of a test set, summed in any order, scores exactly as it
would alone. Streaming, breakdowns, baseline files and the significance test all rest on that, and
so a metric gets them for nothing. Macro F1, say, is three counts for each label.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from s2s.metrics.scripts import Script

Array = NDArray[Any]


@dataclass(frozen=True)
class Settings:
    """All that a score depends on beside the rows. The signature echoes it."""

    script: Script
    references: int = 1
    """How many references each row has."""
    tokenizer: str | None = None
    """BLEU's tokenizer, where it is not to be the script's own."""
    lowercase: bool = False
    normalizer: str = "whitespace"
    """What error rates do to text before they split it."""
    aligner: str = "levenshtein"
    context: str | None = None
    """What a language model saw before each line."""
    labels: frozenset[str] = frozenset()
    """The distinct references, or enough of them to show that they are too many for labels."""
    tagged: bool = False
    """Whether a text is a tag for each word. `labels` then has the references' tags."""


class Metric(Protocol):
    @property
    def signature(self) -> str:
        """`key:value` fields joined by `|`. Scores compare only when these are equal."""

    def statistics(self, hypotheses: Sequence[Any], references: Sequence[Sequence[str]]) -> Array:
        """Integers, [rows, width]. `references[i]` are the references of `hypotheses[i]`."""

    def score(self, totals: Array) -> Array:
        """The scores of summed statistics, [..., width] to [...]. NaN where undefined."""


def ratio(above: Array, below: Array, otherwise: float = np.nan) -> Array:
    """`above / below`, and `otherwise` where `below` is 0."""
    return np.where(below == 0, otherwise, above / np.where(below == 0, 1, below))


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
