"""Scores as one self-contained page, with word-level differences."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from s2s.metrics.alignment import Edit
from s2s.metrics.results import Example, Report
from s2s.report import summary
from s2s.report.aligned import excerpt
from s2s.report.page import Content, Html, element, page, table

_STYLE = """
th, td { padding-inline: .55rem; }
.outcome { padding: .6rem 1rem; border-radius: 6px; background: var(--good-fill); }
.outcome.failed { background: var(--bad-fill); }
.outcome p, .outcome ul { margin: .2rem 0; }
.example { margin: .75rem 0; padding: .5rem 1rem; border: 1px solid var(--line);
  border-radius: 6px; }
.example h4 { margin: 0 0 .25rem; overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .25rem 1rem;
  margin: 0; }
dt { color: var(--muted); }
dd { margin: 0; overflow-wrap: anywhere; }
mark, del { padding: 0 .1em; border-radius: 3px; white-space: pre-wrap; }
mark { background: var(--bad-fill); color: var(--bad); font-weight: 600; }
del { background: var(--panel); color: var(--muted); }
.change { width: 100px; height: 16px; vertical-align: middle; }
.change line { stroke: var(--muted); }
.change .span { stroke: currentColor; stroke-width: 2; }
.change circle { fill: currentColor; }
"""


def as_html(reports: Sequence[Report]) -> str:
    baseline, legend = reports[0].baseline, summary.legend(reports)
    rows = next(iter(reports[0].scores.values())).rows
    about = [
        element("code", reports[0].system) if len(reports) == 1 else f"{len(reports)} systems",
        [" against ", element("code", baseline)] if baseline else None,
        f", on {rows:,} rows.",
    ]
    signatures = [[k, element("code", v)] for k, v in summary.signatures(reports).items()]
    failed_first = sorted(reports, key=lambda report: report.passed)
    body = [
        element("p", about),
        _outcome(reports),
        element("h2", "Scores"),
        _scores(reports),
        legend and element("p", legend, class_="muted"),
        [[element("h2", own.title), _table(own)] for own in summary.details(reports)],
        [_system(report, len(reports) > 1) for report in failed_first],
        element("h2", "Signatures"),
        table([], signatures),
    ]
    return page("s2s score", body, _STYLE)


def _outcome(reports: Sequence[Report]) -> Html | None:
    if not (outcome := summary.outcome(reports)):
        return None
    failures = [
        element("li", element("code", report.system), ": ", check.message)
        for report in reports
        for check in summary.checks(report)
        if not check.passed
    ]
    content = element("p", element("strong", outcome)), failures and element("ul", failures)
    return element("div", content, class_="outcome failed" if failures else "outcome")


def _table(own: summary.Table) -> Html:
    return table(own.header, own.rows, own.numbers)


def _scores(reports: Sequence[Report]) -> Html:
    found = summary.scores(reports)
    if not reports[0].baseline:
        return _table(found)
    compared = [report.scores[name].baseline for name in reports[0].scores for report in reports]
    rows: list[list[Content]] = []
    for place, (cells, own) in enumerate(zip(found.rows, compared, strict=True)):
        if not own:
            rows.append([*cells, None])
            continue
        start = place - place % len(reports)  # One metric's intervals share a scale.
        spans = [c.difference_interval for c in compared[start : start + len(reports)] if c]
        reach = max(abs(end) for span in spans for end in (*span, own.difference)) or 1
        low, high, point = (
            f"{50 + 45 * value / reach:.1f}" for value in (*own.difference_interval, own.difference)
        )
        marks = [
            element("line", x1=50, x2=50, y1=0, y2=16),
            element("line", x1=low, x2=high, y1=8, y2=8, class_="span"),
            element("circle", cx=point, cy=8, r=3.5),
        ]
        colour = "bad" if own.failed else None
        drawing = element("svg", marks, viewBox="0 0 100 16", class_="change", aria_hidden="true")
        verdict = element("span", own.verdict, class_=colour)
        rows.append([*cells[:-1], verdict, element("span", drawing, class_=colour)])
    return table([*found.header, ""], rows, found.numbers)


def _system(report: Report, named: bool) -> Iterator[Content]:
    suffix = f": {report.system}" if named else ""
    if report.examples:
        yield element("h2", summary.examples_title(report), suffix)
        if report.examples[0].output is not None:
            key = element("mark", "Marked"), " words are wrong or extra; ", element("del", "struck")
            yield element("p", key, " words are the reference's, and missing.", class_="muted")
        yield [_example(report, example) for example in report.examples]
    for found in summary.confusions(report):
        yield [element("h2", found.title, suffix), _table(found)]


def _example(report: Report, example: Example) -> Html:
    lines: list[tuple[str, Content]] = [("input", excerpt(example.input))] if example.input else []
    label = "text" if example.output is None else "reference"
    lines += [(label, excerpt(reference)) for reference in example.references]
    if example.baseline_output is not None:
        lines.append(("baseline", _differences(example.baseline_edits, example.gap)))
    if example.output is not None:
        lines.append(("output", _differences(example.edits, example.gap)))
    items = [[element("dt", name), element("dd", text, dir="auto")] for name, text in lines]
    title = element("h4", summary.example_title(report, example))
    return element("div", title, element("dl", items), class_="example")


def _differences(edits: Sequence[Edit], gap: str) -> list[Content]:
    """Each stretch between matches: what the reference has there, then what the output has."""
    shown: list[Content] = []
    for equal, run in groupby(summary.unit_pairs(edits), lambda pair: pair[0] == "equal"):
        _, *sides = zip(*run, strict=True)
        wanted, given = (gap.join(filter(None, side)) for side in sides)
        if equal:
            shown += [given, gap]
        else:
            shown += [[element(t, s), gap] for t, s in [("del", wanted), ("mark", given)] if s]
    return shown
