"""Word, character and sentence error rates, by jiwer."""

import math
from collections.abc import Callable, Sequence
from importlib.metadata import version

import jiwer

from s2s.metrics.metric import Settings, Statistics


class _Split(jiwer.AbstractTransform):
    def __init__(self, units: Callable[[str], list[str]]) -> None:
        self._units = units

    def process_string(self, s: str) -> list[str]:
        return self._units(s)


class WordErrorRate:
    """Statistics: substitutions, deletions, insertions and reference length.

    Of several references, a segment is scored against the one that needs the fewest edits.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._split = _Split(self._units)
        case = "lc" if settings.lowercase else "mixed"
        self.signature = (
            f"nrefs:{settings.references}|case:{case}|norm:whitespace|{self._unit()}"
            f"|jiwer:{version('jiwer')}"
        )

    def statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list[Statistics]:
        return [
            min((self._edits(hypothesis, reference) for reference in choices), key=_rank)
            for hypothesis, choices in zip(hypotheses, references, strict=True)
        ]

    def score(self, totals: Statistics) -> float:
        *errors, length = totals
        return 100 * sum(errors) / length if length else math.nan

    def _unit(self) -> str:
        return "unit:word"

    def _units(self, text: str) -> list[str]:
        """jiwer's own transform splits at a plain space only, never at a tab or no-break space."""
        return (text.lower() if self._settings.lowercase else text).split()

    def _edits(self, hypothesis: str, reference: str) -> Statistics:
        found = jiwer.process_words(reference, hypothesis, self._split, self._split)
        return found.substitutions, found.deletions, found.insertions, len(found.references[0])


class CharacterErrorRate(WordErrorRate):
    """Over code points. The gap between words is one character, in scripts that have gaps."""

    def _unit(self) -> str:
        return f"unit:char|space:{'yes' if self._settings.script.spaced else 'no'}"

    def _units(self, text: str) -> list[str]:
        gap = " " if self._settings.script.spaced else ""
        return list(gap.join(super()._units(text)))


class SentenceErrorRate(WordErrorRate):
    """Statistics: 1 if the segment has any word error, and 1."""

    def _unit(self) -> str:
        return "unit:sentence"

    def _edits(self, hypothesis: str, reference: str) -> Statistics:
        return int(self._units(hypothesis) != self._units(reference)), 1


def _rank(statistics: Statistics) -> tuple[int, int]:
    """Fewest errors, then longest reference, so that the order of references does not matter."""
    *errors, length = statistics
    return sum(errors), -length
