"""What went wrong, in words: the rows that cost most, and the commonest confusions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat, zip_longest

import numpy as np

from s2s.metrics.alignment import Edit
from s2s.metrics.error_rates import CharacterErrorRate, WordErrorRate
from s2s.metrics.labels import Accuracy
from s2s.metrics.metric import Settings
from s2s.metrics.panel import Panel, Row
from s2s.metrics.results import Confusion, Example, Report
from s2s.metrics.table import METRICS
from s2s.metrics.tags import TagAccuracy
from s2s.metrics.tally import Measure, Tally

MAX_PAIRS = 200_000
"""Past this many kinds of confusion the rarer half is forgotten, which bounds memory."""
MAX_CHARACTERS = 10_000
"""Only this much of a row is aligned for show."""


def costliest(measure: Measure, own: Tally, baseline: Tally | None, count: int) -> dict[int, float]:
    """Up to `count` rows that lower the score, worst first, with the effect of each.

    A row's own score would rank short rows first, and BLEU's is often 0 for both systems.
    """
    total, sign = own.total, 1 if measure.kind.higher_is_better else -1
    rows, effects, done = np.empty(0, int), np.empty(0), 0
    for ours, theirs in zip(own.rows(), baseline.rows() if baseline else repeat(0), strict=False):
        found = measure.score(total) - measure.score(total - ours + theirs)
        rows = np.concatenate([rows, done + np.arange(len(ours))])
        effects = np.concatenate([effects, np.where(np.isfinite(found), found, 0)])
        kept = np.argsort(sign * effects, kind="stable")[:count]
        rows, effects, done = rows[kept], effects[kept], done + len(ours)
    worse = sign * effects < -1e-12
    return dict(zip(rows[worse].tolist(), effects[worse].tolist(), strict=True))


def illustrated(
    reports: Sequence[Report],
    panel: Panel,
    settings: Mapping[str, Settings],
    effects: Sequence[Mapping[int, float]],
    confusions: int,
    matrix: bool,
) -> list[Report]:
    """`reports` with examples and confusions, from one more pass over the rows.

    With `matrix`, labels have their table even if no `confusions` are wanted.
    """
    by_character = list(reports[0].scores) == ["cer"]
    of_labels = all(METRICS[name].of_labels for name in reports[0].scores)

    def aligner(own: Settings) -> Accuracy | TagAccuracy | WordErrorRate:
        if of_labels:
            return (TagAccuracy if own.tagged else Accuracy)(own)
        return (WordErrorRate if own.script.spaced and not by_character else CharacterErrorRate)(
            own
        )

    aligners = {group: aligner(own) for group, own in settings.items()}
    has_text = panel.systems[0].holds == "text"
    examples: list[dict[int, Example]] = [{} for _ in reports]
    counters: list[Counter[tuple[str, str]]] = [Counter() for _ in reports]

    def edits(row: Row, system: int) -> list[Edit]:
        references = [text[:MAX_CHARACTERS] for text in row.references]
        return aligners[row.group].align(row.outputs[system].text[:MAX_CHARACTERS], references)

    def example(number: int, row: Row, system: int) -> Example:
        ours = row.outputs[system].text if has_text else None
        theirs = row.outputs[-1].text if has_text and row.outputs[len(reports) :] else None
        return Example(
            row=number + 1,
            id=row.id,
            effect=effects[system][number],
            input=row.input,
            references=list(row.references),
            output=ours,
            baseline_output=theirs,
            edits=[] if ours is None else edits(row, system),
            baseline_edits=[] if theirs is None else edits(row, -1),
            gap="" if isinstance(aligners[row.group], CharacterErrorRate) else " ",
        )

    for number, row in enumerate(panel.rows()):
        for system, counter in enumerate(counters):
            if number in effects[system]:
                examples[system][number] = example(number, row, system)
            if (confusions or (matrix and of_labels)) and has_text:
                for edit in aligners[row.group].align(row.outputs[system].text, row.references):
                    if of_labels or edit.kind != "equal":
                        counter.update(zip_longest(edit.reference, edit.hypothesis, fillvalue=""))
                if len(counter) > MAX_PAIRS:
                    counters[system] = Counter(dict(counter.most_common(MAX_PAIRS // 2)))
    return [
        replace(
            report,
            examples=[found[number] for number in order],
            confusions=_commonest(counter, confusions),
            matrix=_matrix(counter) if of_labels else {},
        )
        for report, found, order, counter in zip(reports, examples, effects, counters, strict=True)
    ]


def _matrix(counter: Counter[tuple[str, str]]) -> dict[str, dict[str, int]]:
    matrix: dict[str, dict[str, int]] = {}
    for (reference, output), times in sorted(counter.items()):
        matrix.setdefault(reference, {})[output] = times
    return matrix


def _commonest(counter: Counter[tuple[str, str]], count: int) -> list[Confusion]:
    """Substitutions, then deletions, then insertions: `count` of each."""
    kinds: dict[tuple[bool, bool], list[Confusion]] = {}
    for (reference, output), times in counter.most_common():
        own = kinds.setdefault((not reference, not output), [])
        if len(own) < count and reference != output:
            own.append(Confusion(reference, output, times))
    return [confusion for kind in sorted(kinds) for confusion in kinds[kind]]
