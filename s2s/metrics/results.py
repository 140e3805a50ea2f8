"""What scoring finds."""

from dataclasses import dataclass, field

from s2s.metrics.alignment import Edit
from s2s.metrics.gates import Gate
from s2s.metrics.significance import Interval


@dataclass(frozen=True)
class Comparison:
    """A score against the baseline's."""

    score: float
    """The baseline's own, as is `interval`."""
    interval: Interval
    difference: float
    """The system's score less the baseline's."""
    difference_interval: Interval
    p_value: float
    """One-sided: small when the system is worse."""
    two_sided_p_value: float
    adjusted_p_value: float
    """`p_value`, allowing for every metric and system that was compared. The gate uses this."""
    detectable_drop: float | None
    alpha: float
    tolerance: float
    verdict: str
    """`regression`, `within tolerance`, `no significant drop`, `same` or `ahead`."""

    @property
    def failed(self) -> bool:
        return self.verdict == "regression"


@dataclass(frozen=True)
class Part:
    """The score of some of the rows, or None where it is undefined."""

    score: float | None
    signature: str
    rows: int
    baseline: float | None = None


@dataclass(frozen=True)
class Score:
    score: float
    signature: str
    rows: int
    interval: Interval
    counts: dict[str, int] = field(default_factory=dict)
    """Such as substitutions."""
    groups: dict[str, Part] = field(default_factory=dict)
    """Each language pair, where there are several."""
    by: dict[str, dict[str, Part]] = field(default_factory=dict)
    """Each value of each column that was asked for."""
    baseline: Comparison | None = None
    types: dict[str, Part] = field(default_factory=dict)
    """Each type of entity, whose `rows` counts the entities in the references."""


@dataclass(frozen=True)
class Example:
    """A row that got worse or, with no baseline, one that costs the score much."""

    row: int
    """Counted from 1, in the order of the references."""
    id: str | None
    effect: float
    """The score, less what it would be with the baseline's output here, or without the row."""
    input: str | None
    references: list[str]
    output: str | None
    baseline_output: str | None
    edits: list[Edit]
    """From the nearest reference to the output, in normalised words or characters."""
    baseline_edits: list[Edit]
    gap: str
    """What stands between those units in running text."""


@dataclass(frozen=True)
class Confusion:
    """An empty side makes it a deletion or an insertion."""

    reference: str
    output: str
    count: int


@dataclass(frozen=True)
class Report:
    """One system's results. `report["bleu"]` is the number alone."""

    system: str
    scores: dict[str, Score]
    gates: list[Gate]
    baseline: str | None = None
    """The name of what it was compared with."""
    examples: list[Example] = field(default_factory=list)
    confusions: list[Confusion] = field(default_factory=list)
    matrix: dict[str, dict[str, int]] = field(default_factory=dict)
    """With the confusions of labels: for each reference, how often each output came."""
    task: str = "translate"

    def __getitem__(self, metric: str) -> float:
        return self.scores[metric].score

    @property
    def failed_gates(self) -> list[Gate]:
        return [gate for gate in self.gates if not gate.passes(self[gate.metric])]

    @property
    def regressions(self) -> list[str]:
        """The metrics that fell significantly, and by more than their tolerance."""
        return [name for name, own in self.scores.items() if own.baseline and own.baseline.failed]

    @property
    def passed(self) -> bool:
        return not (self.failed_gates or self.regressions)

    @property
    def ranked_by(self) -> str:
        """The metric that chose the examples: the first that regressed, or else the first."""
        return next(iter(self.regressions or self.scores))
