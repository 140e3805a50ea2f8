"""The score stage: hypotheses against references, in two streaming passes.

The first pass checks the rows and looks at the references' script; the second sums statistics.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from s2s.errors import S2SError
from s2s.metrics.gates import Gate
from s2s.metrics.metric import Metric, Settings, Statistics, joint_signature, total
from s2s.metrics.scripts import Script, ScriptCensus
from s2s.metrics.segments import (
    Segment,
    Segments,
    aligned,
    check_counts,
    hypotheses_in,
    reference_column,
    references_in,
)
from s2s.metrics.symptoms import Symptoms
from s2s.metrics.table import METRICS, higher_is_better, metric_name
from s2s.progress import progress
from s2s.schema import SPLITS, schema_of
from s2s.store.inputs import Paths, gather_inputs, list_paths
from s2s.store.lines import STDIN

log = logging.getLogger(__name__)

BLOCK_ROWS = 256


@dataclass(frozen=True)
class Score:
    score: float
    signature: str
    rows: int
    groups: dict[str, "Score"] = field(default_factory=dict)
    """The same for each language pair, where there are several."""


@dataclass(frozen=True)
class Report:
    """One system's scores. `report["bleu"]` is the number alone."""

    system: str
    scores: dict[str, Score]
    failed_gates: list[Gate]

    def __getitem__(self, metric: str) -> float:
        return self.scores[metric].score


def score(
    hypotheses: Paths,
    references: Paths = (),
    *,
    metrics: Sequence[str] = (),
    gates: Sequence[Gate] = (),
    split: str | None = None,
    target_lang: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    encoding: str = "utf-8",
) -> list[Report]:
    """A report for each system. Paths are text files, URLs, artifacts, or "-" for stdin.

    >>> [report] = score("new.de", "test.de", gates=[Gate("min", "bleu", 30)])
    >>> round(report["bleu"], 1), report.failed_gates
    (39.6, [])
    """
    names = [metric_name(name) for name in metrics]
    for gate in gates:
        if higher_is_better(gate.metric) != (gate.bound == "min"):
            other = "--max" if gate.bound == "min" else "--min"
            log.warning("%s lets any worse score pass; %s is the usual gate for it", gate, other)
    with _open_systems(list_paths(hypotheses), list_paths(references), split, encoding) as systems:
        scripts = [_survey(*system, target_lang) for system in systems]
        names = names or _default_metrics(systems, scripts)
        names = list(dict.fromkeys([*names, *(gate.metric for gate in gates)]))
        reports = []
        for (output, truths), script_of in zip(systems, scripts, strict=True):
            settings = {
                group: Settings(script, len(truths), tokenize, lowercase, output.context)
                for group, script in script_of.items()
            }
            scores = _evaluate(output, truths, names, settings)
            failed = [gate for gate in gates if not gate.passes(scores[gate.metric].score)]
            reports.append(Report(output.name, scores, failed))
    return reports


_System = tuple[Segments, list[Segments]]


@contextmanager
def _open_systems(
    hypotheses: list[str], references: list[str], split: str | None, encoding: str
) -> Iterator[list[_System]]:
    """Each system's output with its references, all of one length."""
    if (hypotheses + references).count(STDIN) > 1:
        raise S2SError("stdin can be read only once; name a file for the others")
    if not hypotheses:
        raise S2SError("there are no hypotheses to score")
    with gather_inputs(hypotheses + references) as found:
        outputs = [hypotheses_in(found[path], encoding) for path in dict.fromkeys(hypotheses)]
        decoded = next((output.split for output in outputs if output.split in SPLITS), None)
        given = [references_in(found[path], split or decoded, encoding) for path in references]
        systems = []
        for output in outputs:
            if given:
                truths = given
            elif output.context:
                truths = [output]
            elif output.artifact:
                truths = [reference_column(output.artifact, split)]
            else:
                raise S2SError(f"{output.name}: plain text needs references; give them with --ref")
            check_counts(output, truths, encoding)
            systems.append((output, truths))
        yield systems


def _survey(output: Segments, truths: list[Segments], language: str | None) -> dict[str, Script]:
    """The script of each group of rows. Warns of text that would score too low."""
    censuses: dict[str, ScriptCensus] = defaultdict(ScriptCensus)
    languages: dict[str, str] = {}
    with_text: set[str] = set()
    symptoms = Symptoms()
    for hypothesis, references in aligned(output, truths):
        symptoms.add(hypothesis.text, references[0])
        languages[hypothesis.group] = language or hypothesis.language
        for reference in references:
            censuses[hypothesis.group].add(reference)
            if reference.strip():
                with_text.add(hypothesis.group)
    for group in languages.keys() - with_text:
        which = f"every {group} reference" if len(languages) > 1 else "every reference"
        raise S2SError(f"{truths[0].name}: {which} is empty, so no score is defined")
    for warning in symptoms.warnings(output.name):
        log.warning("%s", warning)
    return {group: censuses[group].script(languages[group]) for group in sorted(languages)}


def _default_metrics(systems: list[_System], scripts: list[dict[str, Script]]) -> list[str]:
    artifacts = (side.artifact for output, truths in systems for side in (output, *truths))
    task = next((artifact.manifest.task for artifact in artifacts if artifact), "translate")
    if systems[0][0].context:
        return ["perplexity", "bits_per_byte"]
    by_character = any(script.by_character for groups in scripts for script in groups.values())
    return [*schema_of(task).metrics, *(["cer"] if by_character else [])]


def _blocks(
    output: Segments, truths: list[Segments]
) -> Iterator[tuple[str, list[Segment], list[list[str]]]]:
    """A group's name, with some of its hypotheses and their references."""
    rows = aligned(output, truths)
    while block := list(islice(rows, BLOCK_ROWS)):
        for group in {hypothesis.group for hypothesis, _ in block}:
            own = [row for row in block if row[0].group == group]
            yield group, [hypothesis for hypothesis, _ in own], [texts for _, texts in own]


def _evaluate(
    output: Segments, truths: list[Segments], names: list[str], settings: dict[str, Settings]
) -> dict[str, Score]:
    metrics = {
        name: {group: METRICS[name].build(own) for group, own in settings.items()} for name in names
    }
    totals: dict[str, dict[str, Statistics]] = {name: {} for name in names}
    rows: Counter[str] = Counter()
    with progress("score", output.rows) as update:
        for group, hypotheses, references in _blocks(output, truths):
            for name in names:
                read = [getattr(row, METRICS[name].reads) for row in hypotheses]
                statistics = metrics[name][group].statistics(read, references)
                earlier = [totals[name][group]] if rows[group] else []
                totals[name][group] = total(statistics + earlier)
            rows[group] += len(hypotheses)
            update(rows.total(), f"{rows.total():,} rows")
    scores = {name: _combine(metrics[name], totals[name], rows) for name in names}
    for name, result in scores.items():
        if not all(math.isfinite(part.score) for part in (result, *result.groups.values())):
            raise S2SError(f"{output.name}: {name} is undefined; check for empty references")
    return scores


def _combine(
    metrics: dict[str, Metric], totals: dict[str, Statistics], rows: Counter[str]
) -> Score:
    """All rows together, each cut up as its own language requires, and each group apart."""
    groups = {
        group or "unknown": Score(metric.score(totals[group]), metric.signature, rows[group])
        for group, metric in metrics.items()
    }
    return Score(
        next(iter(metrics.values())).score(total(totals.values())),
        joint_signature(metric.signature for metric in metrics.values()),
        rows.total(),
        groups if len(groups) > 1 else {},
    )
