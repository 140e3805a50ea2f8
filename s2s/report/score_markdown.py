"""Scores as Markdown for a pull request.

Users' text is always in code, where it makes no link, image, mention or markup.
"""

import re
from collections.abc import Iterator, Sequence

from s2s.metrics.results import Report
from s2s.report import summary
from s2s.report.aligned import aligned_lines, excerpt

MAX_CHARACTERS = 60_000
"""GitHub takes a comment of up to 65,536."""


def as_markdown(reports: Sequence[Report]) -> str:
    blocks = [f"## s2s score: {(summary.outcome(reports) or 'no gates').lower()}"]
    if baseline := reports[0].baseline:
        blocks.append(f"Compared with {_code(baseline)}.")
    blocks.append(_table(summary.scores(reports)))
    failures = [
        f"- **Failed** {_code(report.system)}: {check.message}"
        for report in reports
        for check in summary.checks(report)
        if not check.passed
    ]
    signatures = [f"- {name}: {_code(own)}" for name, own in summary.signatures(reports).items()]
    blocks += ["\n".join(failures), summary.legend(reports) or ""]
    blocks.append(_folded("Signatures", "\n".join(signatures)))
    for block in _details(reports):
        fits = sum(map(len, blocks)) + len(block) < MAX_CHARACTERS
        blocks.append(block if fits else "A section is too long to show here; see `--html`.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _details(reports: Sequence[Report]) -> Iterator[str]:
    for table in summary.details(reports):
        yield _folded(table.title, _table(table))
    for report in reports:
        system = f"Of {_code(report.system)}:\n\n"
        if report.examples:
            lines = "\n\n".join(
                "\n".join([excerpt(summary.example_title(report, own)), *aligned_lines(own)])
                for own in report.examples
            )
            fence = _fence(lines, 3)
            yield _folded(summary.examples_title(report), f"{system}{fence}text\n{lines}\n{fence}")
        for table in summary.confusions(report):
            yield _folded(table.title, system + _table(table))


def _table(table: summary.Table) -> str:
    rule = ["---:" if place in table.numbers else "---" for place in range(len(table.header))]
    rows = [
        [_cell(cell, place in table.users) for place, cell in enumerate(row)] for row in table.rows
    ]
    header = [_cell(cell, table.users_header) for cell in table.header]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _cell(text: str, users: bool) -> str:
    return _code(text).replace("|", r"\|") if users else text.replace("<", "&lt;")


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    text = excerpt(text)
    fence = _fence(text, 1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def _fence(text: str, shortest: int) -> str:
    """More backticks than `text` has in a row."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
