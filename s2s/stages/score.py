"""The score stage: hypotheses against references, in streaming passes.

The first checks the rows and looks at the references' script; the second sums statistics; a third,
if asked for, fetches examples.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from os import fspath
from pathlib import Path

from s2s.errors import S2SError
from s2s.metrics.baseline import Baseline, write_baseline
from s2s.metrics.error_rates import WordErrorRate
from s2s.metrics.examples import costliest, illustrated
from s2s.metrics.gates import Gate, Tolerance
from s2s.metrics.judging import judge
from s2s.metrics.metric import Settings
from s2s.metrics.normalizers import usual_normalizer
from s2s.metrics.panel import Panel, Survey
from s2s.metrics.results import Report
from s2s.metrics.significance import Resampling
from s2s.metrics.table import METRICS, higher_is_better, metric_name
from s2s.metrics.tally import Measure, Tallies
from s2s.report.files import BASELINE, check_outputs
from s2s.stages.score_inputs import Inputs, column_names
from s2s.store.artifact import PathLike
from s2s.store.inputs import Paths, list_paths

log = logging.getLogger(__name__)

MAX_EXAMPLES = 10_000
ON_A_PAGE = 20
"""How many examples and confusions a page shows unasked."""


def score(
    hypotheses: Paths,
    references: Paths = (),
    *,
    metrics: Sequence[str] = (),
    gates: Sequence[Gate] = (),
    baseline: PathLike | None = None,
    tolerance: float | Tolerance = 0.0,
    alpha: float | None = None,
    resamples: int = 1000,
    resample_by: str | None = None,
    seed: int = 0,
    save_baseline: PathLike | None = None,
    by: Sequence[str] = (),
    examples: int = 0,
    confusions: int | None = 0,
    matrix: bool = True,
    task: str | None = None,
    split: str | None = None,
    format: str | None = None,
    ref_format: str | None = None,
    shards: bool = False,
    target_lang: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    normalize: str | None = None,
    align: str = "levenshtein",
    encoding: str = "utf-8",
) -> list[Report]:
    """A report for each system. Paths are files, URLs, artifacts, or "-" for stdin.

    `alpha` is 0.05 by default. None for `confusions` means a page's worth, if the output is text.
    With `matrix`, the labels of `classify` have their confusion table whatever `confusions` is.
    `normalize` is "basic" by default for speech, and otherwise "whitespace".

    >>> [report] = score("new.de", "test.de", baseline="old.de", gates=[Gate("min", "bleu", 30)])
    >>> round(report["bleu"], 1), report.passed
    (39.6, True)
    """
    resampling = Resampling(Resampling.alpha if alpha is None else alpha, resamples, seed)
    tolerance = tolerance if isinstance(tolerance, Tolerance) else Tolerance(tolerance)
    named, compared = [metric_name(name) for name in metrics], baseline is not None
    _check_options(gates, [examples, confusions or 0])
    if save_baseline is not None:  # It takes the gate's options, so that one line serves both.
        check_outputs({BASELINE: fspath(save_baseline)})
    elif not compared and (tolerance != Tolerance() or alpha is not None):
        option = "--tolerance" if alpha is None else "--alpha"
        raise S2SError(f"{option} gates nothing without --baseline; give one, or use --min")
    inputs = Inputs(
        list_paths(hypotheses),
        list_paths(references),
        None if baseline is None else fspath(baseline),
        [*by, *([resample_by] if resample_by else [])],
        split,
        format,
        ref_format,
        shards,
        encoding,
        task,
    )
    with ExitStack() as stack:
        panel, saved = inputs.open(stack, gated=bool(gates or compared or save_baseline))
        systems = [side.name for side in panel.systems] + ([saved.file.name] if saved else [])
        if save_baseline is not None and (scored := len(systems) - compared) > 1:
            raise S2SError(f"--save-baseline takes one system, and there are {scored}")
        if (held := panel.systems[0].holds) != "text" and (lowercase or confusions):
            option = "--lowercase" if lowercase else "--confusions"
            what = "probabilities, not output" if held == "likelihood" else "speech, not text"
            raise S2SError(f"{systems[0]}: holds {what}; leave out {option}")
        confusions = ON_A_PAGE if confusions is None else confusions
        columns = column_names(by)
        normalize = _usual_normalizer(panel) if normalize is None else normalize
        unit = resample_by and column_names([resample_by])[0]
        survey = Survey(panel, target_lang, columns, unit, normalize, lowercase)
        labels = frozenset(survey.labels)
        count, context = sum(s.references for s in panel.reference_sides), panel.systems[0].context
        settings = {
            group: Settings(
                script, count, tokenize, lowercase, normalize, align, context, labels, panel.tagged
            )
            for group, script in survey.scripts.items()
        }
        names = named or (list(saved.scores) if saved else _default_metrics(panel, survey))
        names = [*map(metric_name, names), *tolerance.by_metric]
        measures = _measures([*names, *(gate.metric for gate in gates)], panel, settings)
        if saved:
            _check_baseline(saved, names, measures, survey)
        if compared:
            resampling.check_resolution((len(systems) - 1) * len(measures))
        spools = stack if examples or save_baseline else None
        tallies = Tallies(panel, survey, measures, columns, saved, spools)
        theirs = tallies.systems[-1] if compared else {}
        judged = judge(tallies, systems, measures, compared, resampling, tolerance)
        reports = [
            Report(system, scores, list(gates), systems[-1] if compared else None, task=panel.task)
            for system, scores in zip(systems, judged, strict=False)
        ]
        matrix = matrix and panel.task == "classify"
        if examples or confusions or matrix:
            ranking = zip((report.ranked_by for report in reports), tallies.systems, strict=False)
            effects = [
                costliest(measures[name], own[name], theirs.get(name), examples) if examples else {}
                for name, own in ranking
            ]
            reports = illustrated(reports, panel, settings, effects, confusions, matrix)
        if save_baseline is not None:
            _save(Path(save_baseline), reports[0], survey, tallies)
    return reports


def _check_options(gates: Sequence[Gate], counts: Sequence[int]) -> None:
    for gate in gates:
        if higher_is_better(gate.metric) != (gate.bound == "min"):
            other = "--max" if gate.bound == "min" else "--min"
            log.warning("%s lets any worse score pass; %s is the usual gate for it", gate, other)
    if not all(0 <= count <= MAX_EXAMPLES for count in counts):
        raise S2SError(f"--examples and --confusions take from 0 to {MAX_EXAMPLES:,}")


def _usual_normalizer(panel: Panel) -> str:
    """`decode` names one where a recogniser has heard a voice."""
    artifacts = (side.artifact for side in panel.systems if side.artifact)
    named = (artifact.manifest.details.get("normalizer") for artifact in artifacts)
    return next(filter(None, named), usual_normalizer(panel.task))


def _default_metrics(panel: Panel, survey: Survey) -> list[str]:
    by_character = any(script.by_character for script in survey.scripts.values())
    if panel.task in ("classify", "tag", "tts"):
        return list(panel.schema.metrics)
    if panel.task == "asr":
        return ["cer"] if by_character else list(panel.schema.metrics)
    if panel.reference_sides[0].format in ("kaldi", "trn"):
        return ["cer" if by_character else "wer"]
    return [*panel.schema.metrics, *["cer"] * (by_character and not panel.systems[0].context)]


def _measures(names: list[str], panel: Panel, settings: dict[str, Settings]) -> dict[str, Measure]:
    first, own = panel.systems[0], next(iter(settings.values()))
    reads = first.holds
    for name in names:
        if METRICS[name].reads != reads:
            usable = ", ".join(key for key, kind in METRICS.items() if kind.reads == reads)
            raise S2SError(f"{first.name}: holds no {METRICS[name].reads} for {name}; use {usable}")
    measures = {name: Measure(name, settings) for name in names}
    built = [metric for measure in measures.values() for metric in measure.metrics.values()]
    usual = Settings(own.script, normalizer=_usual_normalizer(panel))
    if (own.normalizer, own.aligner) != (usual.normalizer, usual.aligner) and not any(
        isinstance(metric, WordErrorRate) for metric in built
    ):
        raise S2SError("--normalize and --align apply to error rates alone; give --metric wer")
    if own.tokenizer is not None and "bleu" not in measures:
        raise S2SError("--tokenize applies to BLEU alone; leave it out, or give --metric bleu")
    return measures


def _check_baseline(
    saved: Baseline, needed: Sequence[str], measures: dict[str, Measure], survey: Survey
) -> None:
    saved.check_references(survey.rows, survey.references)
    for name, measure in measures.items():
        if name in saved.scores:
            saved.check_signature(name, measure.signature)
        elif name in needed:
            raise S2SError(
                f"{saved.file.name}: holds {', '.join(saved.scores)} but not {name}; "
                f"write it again with --save-baseline and --metric {name}"
            )


def _save(path: Path, report: Report, survey: Survey, tallies: Tallies) -> None:
    if not report.passed:  # Or the same command, run again, would pass.
        log.warning("%s is not written, because a gate failed", path)
        return
    blocks = zip(*(tally.rows() for tally in tallies.systems[0].values()), strict=True)
    write_baseline(path, report, survey.references, blocks)
