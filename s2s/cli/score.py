"""`s2s score`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.options import Command, Many, encoding_option, json_option
from s2s.cli.pipe import emit, require_piped_input

if TYPE_CHECKING:
    from s2s.metrics.results import Report

log = logging.getLogger(__name__)

# How many examples or confusions are shown unasked: on a page, and elsewhere with a baseline.
_ON_A_PAGE, _ELSEWHERE = 20, 3

_FORMATS = {
    "table": "s2s.cli.score_table:as_table",
    "json": "s2s.report.score_json:as_json",
    "junit": "s2s.report.score_junit:as_junit",
    "markdown": "s2s.report.score_markdown:as_markdown",
    "html": "s2s.report.score_html:as_html",
}

_report_file: dict[str, Any] = {"type": click.Path(dir_okay=False), "metavar": "FILE"}


@click.command(cls=Command)
@click.argument("hypotheses", nargs=-1, metavar="[HYP]...")
@click.option(
    "--ref",
    "references",
    cls=Many,
    metavar="PATH...",
    help="Files, one for each reference, or a dataset.  [default: those in HYP]",
)
@click.option(
    "--metric",
    "metrics",
    cls=Many,
    metavar="NAME...",
    help="bleu, chrf, chrf++, ter, wer, cer, ser, perplexity, token_perplexity or bits_per_byte.  "
    "[default: by task, such as bleu chrf]",
)
@click.option("--min", "minima", multiple=True, metavar="METRIC=X", help="Exit 1 below this score.")
@click.option("--max", "maxima", multiple=True, metavar="METRIC=X", help="Exit 1 above this score.")
@click.option(
    "--baseline",
    multiple=True,
    metavar="HYP|FILE",
    help="Exit 1 on a significant drop from this output or saved baseline.",
)
@click.option(
    "--tolerance",
    multiple=True,
    metavar="[METRIC=]X",
    help="A drop of up to X points passes.  [default: 0]",
)
@click.option("--save-baseline", metavar="FILE", help="Write a baseline, unless a gate fails.")
@click.option("--alpha", default=0.05, show_default=True, help="The chance of a false alarm.")
@click.option("--resamples", default=1000, show_default=True, metavar="N")
@click.option("--resample-by", metavar="COLUMN", help="Keep a speaker's or document's rows as one.")
@click.option("--seed", default=0, show_default=True, metavar="N", help="Of the resampling.")
@click.option(
    "--by",
    cls=Many,
    metavar="COLUMN...",
    help="Break scores down by length, a column, or NAME=FILE, such as speaker=utt2spk.",
)
@click.option(
    "--examples",
    type=int,
    metavar="N",
    help="Show the worst rows, aligned.  [default: 3 with --baseline, 20 in HTML]",
)
@click.option(
    "--confusions", type=int, metavar="N", help="Show the commonest errors.  [default: 20 in HTML]"
)
@json_option
@click.option("--junit", help="Write JUnit XML.", **_report_file)
@click.option("--markdown", help="Write a summary for a pull request.", **_report_file)
@click.option("--html", help="Write a page with word-level differences.", **_report_file)
@click.option("--format", metavar="NAME", help="lines, kaldi, trn or jsonl.  [default: detected]")
@click.option("--ref-format", metavar="NAME", help="Of the references, if it is another.")
@click.option("--shards", is_flag=True, help="The HYP files are parts of one output, with ids.")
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
@click.option(
    "--normalize",
    default="whitespace",
    show_default=True,
    metavar="NAME",
    help="For error rates: whitespace, unpunctuated, basic, speech or speech-en.",
)
@click.option(
    "--align",
    default="levenshtein",
    show_default=True,
    metavar="NAME",
    help="For error rates: levenshtein, as jiwer, or sclite.",
)
@encoding_option
def score(
    hypotheses: tuple[str, ...],
    references: tuple[str, ...],
    minima: tuple[str, ...],
    maxima: tuple[str, ...],
    baseline: tuple[str, ...],
    tolerance: tuple[str, ...],
    by: tuple[str, ...],
    examples: int | None,
    confusions: int | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Score hypotheses against references, and gate on the result.

    HYP is a hypotheses artifact, or a file of plain lines, Kaldi `id text`, trn or JSONL. Without
    HYP, it comes from stdin.

    \b
      s2s decode my-model --split test | s2s score
      s2s score new.de --ref test.de --min bleu=30
      s2s score new.de --ref test.de --baseline old.de --html report.html
    """
    from s2s.metrics.gates import Gate, Tolerance
    from s2s.report.summary import checks
    from s2s.stages.score import check_outputs, score

    gates = [Gate.parse("min", text) for text in minima]
    gates += [Gate.parse("max", text) for text in maxima]
    if len(baseline) > 1:  # Otherwise all but the last would gate nothing.
        raise click.UsageError("--baseline takes one system; give any others as HYP")
    if not hypotheses:
        require_piped_input()
    files = {kind: options.pop(kind) for kind in ("junit", "markdown", "html")}
    files = {kind: path for kind, path in files.items() if path is not None}
    columns = [column.partition("=")[2] for column in (*by, options["resample_by"] or "")]
    check_outputs(files.values(), [*hypotheses, *references, *baseline, *filter(None, columns)])
    shown = _ELSEWHERE * bool(baseline) if examples is None else examples
    on_page = _ON_A_PAGE * ("html" in files)
    reports = score(
        hypotheses or "-",
        references,
        gates=gates,
        baseline=baseline[0] if baseline else None,
        tolerance=Tolerance.parse(tolerance),
        by=by,
        examples=max(shown, on_page) if examples is None else examples,
        confusions=on_page if confusions is None else confusions,
        **options,
    )
    brief = [
        replace(own, examples=own.examples[:shown], confusions=own.confusions if confusions else [])
        for own in reports
    ]
    for kind, path in files.items():
        text = _render(kind, reports if kind == "html" else brief)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")
    emit(_render("json" if as_json else "table", brief))
    for report in reports:
        for check in checks(report):
            if not check.passed:
                log.error("%s: %s", report.system, check.message)
    return int(not all(report.passed for report in reports))


def _render(kind: str, reports: Sequence["Report"]) -> str:
    """Only the formats asked for are imported."""
    return resolve_name(_FORMATS[kind])(reports)
