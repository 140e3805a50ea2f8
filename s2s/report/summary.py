"""The tables and sentences that every format of a score's report shows."""

from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from s2s.metrics.alignment import Edit
from s2s.metrics.results import Comparison, Example, Part, Report
from s2s.metrics.significance import CONFIDENCE, POWER
from s2s.metrics.table import METRICS

MAX_UNITS_SHOWN = 400
"""An aligned view of a longer row is cut here."""

MAX_LABELS_SHOWN = 40
"""With more, a confusion table is left to JSON."""

_INTERVAL = f"{CONFIDENCE:.0%} interval"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    numbers: set[int]
    """The columns that hold numbers."""
    users: set[int]
    """The columns that hold users' text."""
    users_header: bool = False
    """Whether the header does too."""


class Check(NamedTuple):
    """One gate's outcome for one system."""

    name: str
    passed: bool
    message: str


def number(metric: str, value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.{METRICS[metric].decimals}f}"


def checks(report: Report) -> Iterator[Check]:
    for name, result in report.scores.items():
        if against := result.baseline:
            message = (
                f"{name} went from {number(name, against.score)} to {number(name, result.score)} "
                f"({against.difference:+.3g}, p = {against.adjusted_p_value:.3g}, "
                f"tolerance {against.tolerance:g}): {against.verdict}"
            )
            yield Check(f"{name} against the baseline", not against.failed, message)
    for gate in report.gates:
        passed = gate not in report.failed_gates
        outcome = "passes" if passed else "fails"
        yield Check(str(gate), passed, f"the score {report[gate.metric]:.6g} {outcome} {gate}")


def outcome(reports: Sequence[Report]) -> str | None:
    """None where there is no gate."""
    found = [check.passed for report in reports for check in checks(report)]
    if not found:
        return None
    if all(found):
        return f"Passed: {len(found)} of {len(found)} checks"
    return f"Failed: {found.count(False)} of {len(found)} checks"


def scores(reports: Sequence[Report]) -> Table:
    rows = []
    for name in reports[0].scores:
        for report in reports:
            own = report.scores[name]
            cells = {"system": report.system, "metric": name, "score": number(name, own.score)}
            cells[_INTERVAL] = _span(name, own.interval)
            rows.append(cells | (_comparison(name, own.baseline) if own.baseline else {}))
    return _table("Scores", rows, reports, words={"metric", "verdict"})


def legend(reports: Sequence[Report]) -> str | None:
    compared = [own.baseline for own in reports[0].scores.values() if own.baseline]
    if not compared:
        return None
    return (
        f"A regression is a drop beyond the tolerance with p at most {compared[0].alpha:g}; p is "
        f"one-sided and allows for every comparison here.\nA true drop as large as the detectable "
        f"one would be caught {POWER:.0%} of the time."
    )


def signatures(reports: Sequence[Report]) -> dict[str, str]:
    return {name: own.signature for name, own in reports[0].scores.items()}


def details(reports: Sequence[Report]) -> Iterator[Table]:
    """Counts of errors, and a table for each breakdown."""
    counts = [
        {"system": report.system, "metric": name}
        | {key.replace("_", " "): f"{count:,}" for key, count in own.counts.items()}
        for report in reports
        for name, own in report.scores.items()
        if own.counts
    ]
    if counts:
        yield _table("Errors", counts, reports, words={"metric"})
    if types := [cells for report in reports for cells in _types(report)]:
        yield _table("Types of entity", types, reports, users={"type"})
    first = next(iter(reports[0].scores.values()))
    for column in [*([None] if first.groups else []), *first.by]:
        label, rows = column or "group", []
        for value, part in (first.by[column] if column else first.groups).items():
            for report in reports:
                cells = {"system": report.system, "by": label, "value": value}
                cells["rows"] = f"{part.rows:,}"
                for name, result in report.scores.items():
                    own = (result.by[column] if column else result.groups)[value]
                    cells |= _part_cells(name, own)
                rows.append(cells)
        yield _table("Breakdown", rows, reports, users={"by", "value"})


def _types(report: Report) -> list[dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for name, result in report.scores.items():
        for kind, part in result.types.items():
            start = {"system": report.system, "type": kind, "entities": f"{part.rows:,}"}
            rows[kind] = rows.get(kind, start) | _part_cells(name, part)
    return list(rows.values())


def _part_cells(metric: str, part: Part) -> dict[str, str]:
    cells = {metric: number(metric, part.score)}
    if part.score is not None and part.baseline is not None:
        cells[f"{metric} change"] = number(metric, part.score - part.baseline, "+")
    return cells


def confusions(report: Report) -> Iterator[Table]:
    if report.confusions:
        yield _commonest(report)
    labels = sorted({*report.matrix, *(label for row in report.matrix.values() for label in row)})
    if 0 < len(labels) <= MAX_LABELS_SHOWN:
        header = ["reference", *(label or "(none)" for label in labels)]
        rows = [
            [reference, *(f"{row[label]:,}" if label in row else "." for label in labels)]
            for reference, row in report.matrix.items()
        ]
        numbers = set(range(1, len(header)))
        yield Table("Outputs for each label", header, rows, numbers, {0}, users_header=True)


def _commonest(report: Report) -> Table:
    """The three kinds side by side. Labels seldom have more than the first."""
    kinds: list[list[list[str]]] = [[], [], []]
    for found in report.confusions:
        sides = [text.replace(" ", "␣") for text in (found.reference, found.output) if text]
        kind = 0 if len(sides) == 2 else 1 if found.reference else 2
        kinds[kind].append([" → ".join(sides), f"{found.count:,}"])
    lines = zip_longest(*kinds, fillvalue=["", ""])
    header = ["substituted", "times", "deleted", "times", "inserted", "times"]
    header = header[:2] if report.matrix and not any(kinds[1:]) else header
    rows = [[cell for pair in line for cell in pair][: len(header)] for line in lines]
    return Table("Commonest confusions", header, rows, {1, 3, 5}, {0, 2, 4})


def examples_title(report: Report) -> str:
    return "Rows that got most worse" if report.baseline else "Rows that cost most"


def example_title(report: Report, example: Example) -> str:
    named = f" ({example.id})" if example.id else ""
    return f"row {example.row:,}{named}: {example.effect:+.2g} {report.ranked_by}"


def unit_pairs(edits: Sequence[Edit]) -> list[tuple[str, str, str]]:
    """Each unit's kind of edit, reference and output."""
    pairs = [
        (edit.kind, *pair)
        for edit in edits
        for pair in zip_longest(edit.reference, edit.hypothesis, fillvalue="")
    ]
    return pairs[:MAX_UNITS_SHOWN] + [("equal", "…", "…")] * (len(pairs) > MAX_UNITS_SHOWN)


def _span(metric: str, interval: tuple[float, float], sign: str = "") -> str:
    return " to ".join(number(metric, end, sign) for end in interval)


def _comparison(metric: str, against: Comparison) -> dict[str, str]:
    return {
        "baseline": number(metric, against.score),
        "change": number(metric, against.difference, "+"),
        "its interval": _span(metric, against.difference_interval, "+"),
        "p": f"{against.adjusted_p_value:.3f}".replace("0.000", "<0.001"),
        "detectable": number(metric, against.detectable_drop),
        "verdict": against.verdict,
    }


def _table(
    title: str,
    rows: Sequence[dict[str, str]],
    reports: Sequence[Report],
    words: Collection[str] = (),
    users: Collection[str] = (),
) -> Table:
    """The system's column shows only when there are several."""
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if name != "system" or len(reports) > 1]
    theirs = {place for place, name in enumerate(header) if name in ("system", *users)}
    numbers = {place for place, name in enumerate(header) if name not in words} - theirs
    cells = [[row.get(name, "-") for name in header] for row in rows]
    return Table(title, header, cells, numbers, theirs)
