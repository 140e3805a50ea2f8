"""Word, character and sentence error rates."""

from collections.abc import Sequence

import numpy as np

from s2s.errors import unknown_name
from s2s.metrics.alignment import ALIGNERS, Edit
from s2s.metrics.metric import Array, Settings, ratio
from s2s.metrics.normalizers import NORMALIZERS

COUNTS = ("substitutions", "deletions", "insertions", "reference_length")


class WordErrorRate:
    """Statistics: `COUNTS`.

    Of several references, a row is scored against the one that needs the fewest edits.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.normalizer not in NORMALIZERS:
            raise unknown_name("normaliser", settings.normalizer, NORMALIZERS)
        if settings.aligner not in ALIGNERS:
            raise unknown_name("alignment", settings.aligner, ALIGNERS)
        self._settings = settings

    @property
    def signature(self) -> str:
        from importlib.metadata import version  # Slow to import, and BLEU does without.

        settings = self._settings
        cased = NORMALIZERS[settings.normalizer]("A") == "A" and not settings.lowercase
        aligner = "align:sclite" if settings.aligner == "sclite" else f"jiwer:{version('jiwer')}"
        return (
            f"nrefs:{settings.references}|case:{'mixed' if cased else 'lc'}"
            f"|norm:{settings.normalizer}|{self._unit()}|{aligner}"
        )

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        pairs = zip(hypotheses, references, strict=True)
        return np.array([_counts(self.align(*pair)) for pair in pairs])

    def score(self, totals: Array) -> Array:
        return 100 * ratio(totals[..., :-1].sum(-1), totals[..., -1])

    def align(self, hypothesis: str, references: Sequence[str]) -> list[Edit]:
        """With the nearest reference."""
        given, aligner = self.units(hypothesis), ALIGNERS[self._settings.aligner]
        choices = [aligner(self.units(reference), given) for reference in references]
        return min(choices, key=_rank) if choices[1:] else choices[0]

    def units(self, text: str) -> list[str]:
        """jiwer's own transform splits at a plain space only, never at a tab or no-break space."""
        text = NORMALIZERS[self._settings.normalizer](text)
        return (text.lower() if self._settings.lowercase else text).split()

    def _unit(self) -> str:
        return "unit:word"


class CharacterErrorRate(WordErrorRate):
    """Over code points. The gap between words is one character, in scripts that have gaps."""

    def units(self, text: str) -> list[str]:
        gap = " " if self._settings.script.spaced else ""
        return list(gap.join(super().units(text)))

    def _unit(self) -> str:
        return f"unit:char|space:{'yes' if self._settings.script.spaced else 'no'}"


class SentenceErrorRate(WordErrorRate):
    """Statistics: 1 if the row has any word error, and 1."""

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        pairs = zip(map(self.units, hypotheses), references, strict=True)
        return np.array([(given not in map(self.units, choices), 1) for given, choices in pairs])

    def _unit(self) -> str:
        return "unit:sentence"


def _counts(edits: list[Edit]) -> tuple[int, int, int, int]:
    sizes = {"substitution": 0, "deletion": 0, "insertion": 0, "equal": 0}
    for edit in edits:
        sizes[edit.kind] += len(edit.reference or edit.hypothesis)
    substitutions, deletions, insertions, equal = sizes.values()
    return substitutions, deletions, insertions, equal + substitutions + deletions


def _rank(edits: list[Edit]) -> tuple[int, ...]:
    """Fewest errors, then longest reference, so that the order of references does not matter."""
    *errors, length = _counts(edits)
    return sum(errors), -length, *errors
