"""Scores of outputs that are a tag for each word: by entity, and by word."""

from collections.abc import Sequence

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.alignment import Edit
from s2s.metrics.labels import MAX_LABELS, Formula
from s2s.metrics.metric import Array, Settings, ratio
from s2s.text.entities import entities, mark_entities

OTHER = "(other)"
"""The type of every entity in an output whose own type no reference has."""


def paired_tags(hypothesis: str, reference: str, where: str = "") -> tuple[list[str], list[str]]:
    given, wanted = hypothesis.split(), reference.split()
    if len(given) != len(wanted):
        raise S2SError(
            f"{where or 'an output'} has {len(given):,} tags, but its reference has "
            f"{len(wanted):,}; each word needs one, as `decode --split-words` gives"
        )
    return given, wanted


class TagAccuracy:
    """Statistics: the words whose tag is right, and all words."""

    def __init__(self, settings: Settings) -> None:
        if settings.references > 1 or settings.lowercase:
            option = "leave out --lowercase" if settings.lowercase else "give one in --ref"
            raise S2SError(f"tags are compared as they are, with one reference; {option}")

    @property
    def signature(self) -> str:
        return "unit:word"

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        rows = (paired_tags(a, b) for a, [b] in zip(hypotheses, references, strict=True))
        return np.array([(sum(map(str.__eq__, *row)), len(row[0])) for row in rows])

    def score(self, totals: Array) -> Array:
        return 100 * ratio(totals[..., 0], totals[..., 1])

    def align(self, hypothesis: str, references: Sequence[str]) -> list[Edit]:
        """Both may have been cut short for show."""
        pairs = zip(references[0].split(), hypothesis.split(), strict=False)
        return [Edit("equal" if a == b else "substitution", [a], [b]) for a, b in pairs]


class EntityScore(TagAccuracy):
    """Statistics for each type of entity: right outputs, references, and outputs.

    An entity is right if its type and both its ends are. The score is over all types together.
    """

    def __init__(self, formula: Formula, settings: Settings) -> None:
        super().__init__(settings)
        if len(settings.labels) > MAX_LABELS:
            raise S2SError(
                f"the references have more than the limit of {MAX_LABELS:,} tags; "
                "use --metric accuracy"
            )
        self._formula, self._plain = formula, not mark_entities(settings.labels)
        found = {it.type for tag in settings.labels for it in entities([tag], self._plain)}
        self._places = {name: place for place, name in enumerate(sorted(found))}

    @property
    def signature(self) -> str:
        unit = "unit:word" if self._plain else "unit:entity|match:exact|mode:conlleval"
        return f"{unit}|average:micro|types:{len(self._places)}"

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        counts = np.zeros((len(hypotheses), 3, len(self._places) + 1), np.int64)
        for row, (hypothesis, [reference]) in enumerate(zip(hypotheses, references, strict=True)):
            sides = paired_tags(hypothesis, reference)
            given, wanted = (set(entities(tags, self._plain)) for tags in sides)
            for part, found in enumerate((given & wanted, wanted, given)):
                for entity in found:
                    counts[row, part, self._places.get(entity.type, -1)] += 1
        return counts.reshape(len(counts), -1)

    def score(self, totals: Array) -> Array:
        return 100 * self._formula(*(part.sum(-1) for part in np.split(totals, 3, axis=-1)))

    def by_type(self, total: Array) -> dict[str, tuple[float, int]]:
        """Each type's score, and how many of it the references have."""
        right, wanted, given = np.split(total, 3)
        scores = 100 * self._formula(right, wanted, given)
        return {
            name or "(untyped)": (float(scores[place]), int(wanted[place]))
            for place, name in enumerate([*self._places, OTHER])
            if wanted[place] or given[place]
        }
