"""`s2s score`."""

import json
import logging
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.layout import columns
from s2s.cli.options import Command, Many, encoding_option, json_option
from s2s.cli.pipe import emit, require_piped_input

if TYPE_CHECKING:
    from s2s.stages.score import Report, Score

log = logging.getLogger(__name__)


@click.command(cls=Command)
@click.argument("hypotheses", nargs=-1, metavar="[HYP]...")
@click.option(
    "--ref",
    "references",
    cls=Many,
    metavar="PATH...",
    help="Text files, one for each reference, or a dataset.  [default: those in HYP]",
)
@click.option(
    "--metric",
    "metrics",
    cls=Many,
    metavar="NAME...",
    help="bleu, chrf, chrf++, ter, wer, cer or ser.  "
    "[default: bleu chrf, and cer for Chinese, Japanese or Korean]",
)
@click.option("--min", "minima", multiple=True, metavar="METRIC=X", help="Exit 1 below this score.")
@click.option("--max", "maxima", multiple=True, metavar="METRIC=X", help="Exit 1 above this score.")
@click.option(
    "--split", metavar="NAME", help="Of a dataset in --ref.  [default: the one decoded, or test]"
)
@click.option(
    "--target-lang", metavar="CODE", help="Such as zh or ja.  [default: from the references]"
)
@click.option(
    "--tokenize",
    metavar="NAME",
    help="BLEU's tokenizer: 13a, intl, zh, char, none, ja-mecab or ko-mecab.  "
    "[default: by language]",
)
@click.option("--lowercase", is_flag=True, help="Ignore case.")
@encoding_option
@json_option
def score(
    hypotheses: tuple[str, ...],
    references: tuple[str, ...],
    minima: tuple[str, ...],
    maxima: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> int:
    """Score hypotheses against references.

    HYP is a hypotheses artifact or a text file with one line for each reference. Without HYP, it
    comes from stdin.

    \b
      s2s decode my-model --split test | s2s score
      s2s score new.de --ref test.de --min bleu=30
    """
    from s2s.metrics.gates import Gate
    from s2s.stages.score import score

    gates = [Gate.parse("min", text) for text in minima]
    gates += [Gate.parse("max", text) for text in maxima]
    if not hypotheses:
        require_piped_input()
        hypotheses = ("-",)
    reports = score(hypotheses, references, gates=gates, **options)
    emit(*([json.dumps(_by_metric(reports), allow_nan=False)] if as_json else _table(reports)))
    for report in reports:
        for gate in report.failed_gates:
            log.error("%s: the score %.6g fails %s", report.system, report[gate.metric], gate)
    return int(any(report.failed_gates for report in reports))


def _by_metric(reports: list["Report"]) -> dict[str, Any]:
    if len(reports) == 1:
        return {name: _fields(result) for name, result in reports[0].scores.items()}
    return {
        name: {"systems": {report.system: _fields(report.scores[name]) for report in reports}}
        for name in reports[0].scores
    }


def _fields(result: "Score") -> dict[str, Any]:
    fields = {"score": result.score, "signature": result.signature, "rows": result.rows}
    groups = {group: _fields(part) for group, part in result.groups.items()}
    return fields | {"groups": groups} if groups else fields


def _table(reports: list["Report"]) -> list[str]:
    """A line for each score. The system and group columns show only when there are several."""
    rows = [
        [report.system, group, name, f"{part.score:.2f}", part.signature]
        for name in reports[0].scores
        for report in reports
        for group, part in [("all", report.scores[name]), *report.scores[name].groups.items()]
    ]
    header = ["system", "group", "metric", "score", "signature"]
    shown = [index for index in (0, 1) if len({row[index] for row in rows}) > 1] + [2, 3, 4]
    return columns([[row[index] for index in shown] for row in [header, *rows]], {len(shown) - 2})
