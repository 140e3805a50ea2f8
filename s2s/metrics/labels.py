"""Accuracy, and macro F1, precision and recall, for which a whole output is one label."""

from collections.abc import Callable, Sequence

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.alignment import Edit
from s2s.metrics.metric import Array, Settings, ratio

MAX_LABELS = 1000
"""For F1, whose statistics grow with them."""

Formula = Callable[[Array, Array, Array], Array]
"""Takes the counts of right outputs, of references and of outputs. It is 0 where undefined."""

FORMULAS: dict[str, Formula] = {
    "f1": lambda right, wanted, given: ratio(2 * right, wanted + given, 0),
    "precision": lambda right, _, given: ratio(right, given, 0),
    "recall": lambda right, wanted, _: ratio(right, wanted, 0),
}


class Accuracy:
    """Statistics: 1 if the output is one of the row's references, and 1."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @property
    def signature(self) -> str:
        settings = self._settings
        return f"nrefs:{settings.references}|case:{'lc' if settings.lowercase else 'mixed'}"

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        pairs = map(self.pair, hypotheses, references)
        return np.array([(wanted == given, 1) for wanted, given in pairs])

    def score(self, totals: Array) -> Array:
        return 100 * ratio(totals[..., 0], totals[..., 1])

    def pair(self, hypothesis: str, references: Sequence[str]) -> tuple[str, str]:
        """The reference that the output matches, or else the first; and the output."""
        given, choices = self._name(hypothesis), list(map(self._name, references))
        return given if given in choices else choices[0], given

    def align(self, hypothesis: str, references: Sequence[str]) -> list[Edit]:
        wanted, given = self.pair(hypothesis, references)
        changed = "substitution" if wanted and given else "deletion" if wanted else "insertion"
        sides = ([name] * bool(name) for name in (wanted, given))
        return [Edit("equal" if wanted == given else changed, *sides)]

    def _name(self, text: str) -> str:
        return text.strip().lower() if self._settings.lowercase else text.strip()


class MacroScore(Accuracy):
    """Statistics for each label of the references: right outputs, references, and outputs.

    The mean is over the labels that the rows' references have, so that every system has the same.
    """

    def __init__(self, formula: Formula, settings: Settings) -> None:
        super().__init__(settings)
        self._formula = formula
        if len(settings.labels) > MAX_LABELS:
            raise S2SError(
                f"f1 takes up to {MAX_LABELS:,} labels, and the references have more; "
                "use --metric accuracy"
            )
        names = sorted(set(map(self._name, settings.labels)))
        self._places = {name: place for place, name in enumerate(names)}

    @property
    def signature(self) -> str:
        return f"{super().signature}|average:macro|labels:{len(self._places)}"

    def statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Array:
        counts = np.zeros((len(hypotheses), 3, len(self._places)), np.int64)
        for row, (wanted, given) in enumerate(map(self.pair, hypotheses, references)):
            counts[row, :2, self._places[wanted]] = wanted == given, 1
            if given in self._places:
                counts[row, 2, self._places[given]] = 1
        return counts.reshape(len(counts), -1)

    def score(self, totals: Array) -> Array:
        right, wanted, given = np.split(totals, 3, axis=-1)
        return 100 * ratio(self._formula(right, wanted, given).sum(-1), (wanted > 0).sum(-1))
