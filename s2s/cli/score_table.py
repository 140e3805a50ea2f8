"""Scores for a terminal or a CI log."""

from collections.abc import Iterator, Sequence

from s2s.cli.layout import columns
from s2s.messages import loggable
from s2s.metrics.results import Report
from s2s.report import summary
from s2s.report.aligned import aligned_lines, excerpt


def as_table(reports: Sequence[Report]) -> str:
    return "\n".join(map(loggable, _sections(reports)))


def _sections(reports: Sequence[Report]) -> Iterator[str]:
    scores, signatures = summary.scores(reports), summary.signatures(reports)
    if baseline := reports[0].baseline:
        yield from _lines(scores)
        yield from ["", f"Baseline: {excerpt(baseline)}"]
        yield from (summary.legend(reports) or "").splitlines()
        yield from columns(list(signatures.items()))
    else:
        metric = scores.header.index("metric")
        rows = [[*row, signatures[row[metric]]] for row in scores.rows]
        yield from _lines(scores._replace(header=[*scores.header, "signature"], rows=rows))
    for table in summary.details(reports):
        yield from ["", *_lines(table)]
    for report in reports:
        suffix = f" in {excerpt(report.system)}" if len(reports) > 1 else ""
        if report.examples:
            yield from ["", f"{summary.examples_title(report)}{suffix}:"]
        for example in report.examples:
            yield from ["", excerpt(summary.example_title(report, example))]
            yield from aligned_lines(example)
        for table in summary.confusions(report):
            yield from ["", f"{table.title}{suffix}:", *_lines(table)]


def _lines(table: summary.Table) -> list[str]:
    return columns([table.header, *table.rows], table.numbers)
