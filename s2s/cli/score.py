"""`s2s score`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.options import Command, Many, encoding_option, json_option
from s2s.cli.pipe import emit, require_piped_input

if TYPE_CHECKING:
    from s2s.metrics.results import Report

log = logging.getLogger(__name__)

_EXAMPLES_WITH_A_BASELINE = 3

_FORMATS = {
    "table": "s2s.cli.score_table:as_table",
    "json": "s2s.report.score_json:as_json",
    "junit": "s2s.report.score_junit:as_junit",
    "markdown": "s2s.report.score_markdown:as_markdown",
    "html": "s2s.report.score_html:as_html",
}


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
    help="bleu, chrf, chrf++, ter, wer, cer, ser, accuracy, f1, precision, recall, perplexity, "
    "token_perplexity or bits_per_byte.  [default: by task, such as bleu chrf]",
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
@click.option(
    "--alpha", type=float, metavar="P", help="The chance of a false alarm.  [default: 0.05]"
)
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
    "--confusions",
    type=int,
    metavar="N",
    help="Show the commonest errors, and for labels a table of all.  [default: 20 in HTML]",
)
@json_option
@click.option("--junit", metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Write a summary for a pull request.")
@click.option("--html", metavar="FILE", help="Write a page with word-level differences.")
@click.option("--task", metavar="NAME", help="Of files, such as tag.  [default: detected]")
@click.option(
    "--format", metavar="NAME", help="lines, kaldi, trn, jsonl or conll.  [default: detected]"
)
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
    metavar="NAME",
    help="For error rates: whitespace, unpunctuated, basic, speech, speech-en or spoken-en.  "
    "[default: basic for speech, otherwise whitespace]",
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
    examples: int | None,
    confusions: int | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Score hypotheses against references, and gate on the result.

    HYP is a hypotheses artifact, or a file of plain lines, Kaldi `id text`, trn, JSONL or CoNLL.
    Without HYP, it comes from stdin.

    \b
      s2s decode my-model --split test | s2s score
      s2s score new.de --ref test.de --min bleu=30
      s2s score new.de --ref test.de --baseline old.de --html report.html
    """
    from s2s.metrics.gates import Gate, Tolerance
    from s2s.report.files import BASELINE, STDOUT, check_outputs, write_report
    from s2s.report.summary import checks
    from s2s.stages.score import ON_A_PAGE, score

    gates = [Gate.parse("min", text) for text in minima]
    gates += [Gate.parse("max", text) for text in maxima]
    if len(baseline) > 1:  # Otherwise all but the last would gate nothing.
        raise click.UsageError("--baseline takes one system; give any others as HYP")
    if not hypotheses:
        require_piped_input()
    files = {kind: options.pop(kind) for kind in ("junit", "markdown", "html")}
    files = {kind: path for kind, path in files.items() if path is not None}
    outputs = {"json": "-" if as_json else None, BASELINE: options["save_baseline"], **files}
    check_outputs({option: path for option, path in outputs.items() if path is not None})
    if as_json or not set(STDOUT) & set(files.values()):
        files["json" if as_json else "table"] = "-"
    shown = _EXAMPLES_WITH_A_BASELINE * bool(baseline) if examples is None else examples
    reports = score(
        hypotheses or "-",
        references,
        gates=gates,
        baseline=baseline[0] if baseline else None,
        tolerance=Tolerance.parse(tolerance),
        examples=ON_A_PAGE if examples is None and "html" in files else shown,
        confusions=confusions if "html" in files else confusions or 0,
        matrix=confusions != 0,
        **options,
    )
    brief = [replace(own, examples=own.examples[:shown]) for own in reports]
    if not confusions:  # Only a page shows them unasked.
        tabled = [own.matrix if own.task == "classify" else {} for own in reports]
        brief = [replace(a, confusions=[], matrix=b) for a, b in zip(brief, tabled, strict=True)]
    for kind, path in files.items():
        text = _render(kind, reports if kind == "html" else brief)
        if path in STDOUT:
            emit(text.rstrip("\n"))
        else:
            write_report(path, text)
    for report in reports:
        for check in checks(report):
            if not check.passed:
                log.error("%s: %s", report.system, check.message)
    return int(not all(report.passed for report in reports))


def _render(kind: str, reports: Sequence["Report"]) -> str:
    """Only the formats asked for are imported."""
    return resolve_name(_FORMATS[kind])(reports)
