"""From summed statistics to scores, intervals and verdicts."""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.gates import Tolerance
from s2s.metrics.likelihood import check_unknown_words
from s2s.metrics.metric import Array
from s2s.metrics.panel import UNKNOWN
from s2s.metrics.results import Comparison, Part, Score
from s2s.metrics.significance import Pair, PValues, Resampling, detectable_drop, interval
from s2s.metrics.tags import EntityScore
from s2s.metrics.tally import GROUPS, UNITS, Measure, Tallies, Tally, Way

log = logging.getLogger(__name__)


def judge(
    tallies: Tallies,
    names: Sequence[str],
    measures: Mapping[str, Measure],
    compared: bool,
    resampling: Resampling,
    tolerance: Tolerance,
) -> list[dict[str, Score]]:
    """Each system's scores. If `compared`, the last is the others' baseline, and is left out."""
    keys = [(system, name) for system, own in enumerate(tallies.systems) for name in own]
    scores = {(s, name): measures[name].score(tallies.systems[s][name].total) for s, name in keys}
    for (system, name), value in scores.items():
        if not math.isfinite(value):
            cause = "references that are empty" if math.isnan(value) else "impossible lines"
            raise S2SError(f"{names[system]}: {name} is undefined; check for {cause}")
    sums = resampling.bootstrap([tallies.systems[s][name].sums[UNITS] for s, name in keys])
    drawn = {key: measures[key[1]].score(own) for key, own in zip(keys, sums, strict=True)}
    count = len(names) - compared
    baseline = tallies.systems[count] if compared else {}

    def comparisons(system: int) -> dict[str, Comparison]:
        for name, theirs in baseline.items():
            if measures[name].kind.reads == "likelihood":
                ours = tallies.systems[system][name]
                check_unknown_words(ours.total, theirs.total, (names[system], names[count]))
        pairs = [
            Pair(
                measures[name].score,
                measures[name].kind.higher_is_better,
                tallies.systems[system][name].sums[UNITS],
                theirs.sums[UNITS],
            )
            for name, theirs in baseline.items()
        ]
        p_values, level = resampling.test(pairs, count)
        found = {}
        for name, pair, p in zip(baseline, pairs, p_values, strict=True):
            difference = float(scores[system, name] - scores[count, name])
            differences = drawn[system, name] - drawn[count, name]
            drop = round(-difference if pair.higher_is_better else difference, 10)
            allowed = tolerance.of(name)
            found[name] = Comparison(
                score=float(scores[count, name]),
                interval=interval(drawn[count, name]),
                difference=difference,
                difference_interval=interval(differences),
                p_value=p.one_sided,
                two_sided_p_value=p.two_sided,
                adjusted_p_value=p.adjusted,
                detectable_drop=detectable_drop(differences, level, allowed),
                alpha=resampling.alpha,
                tolerance=allowed,
                verdict=_verdict(drop, allowed, p, resampling.alpha),
            )
        _check_size(names[system], found, len(pairs[0].system), count, resampling.alpha)
        return found

    results = []
    for system in range(count):
        against = comparisons(system) if compared else {}
        results.append(
            {
                name: _score(
                    measures[name],
                    tallies,
                    (own, baseline.get(name)),
                    drawn[system, name],
                    against.get(name),
                )
                for name, own in tallies.systems[system].items()
            }
        )
    return results


def _verdict(drop: float, tolerance: float, p: PValues, alpha: float) -> str:
    if drop <= 0:
        return "ahead" if drop else "same"
    if p.adjusted > alpha:
        return "no significant drop"
    return "regression" if drop > tolerance else "within tolerance"


def _check_size(
    system: str, found: Mapping[str, Comparison], units: int, systems: int, alpha: float
) -> None:
    """n units can be swapped in 2**n ways, so a few give no small p-value whatever the drop."""
    needed = math.ceil(math.log2(2 * len(found) * systems / alpha))
    if units >= needed or any(own.failed for own in found.values()):
        return
    remedy = f"test on at least {needed} rows (or values of --resample-by), or use --min and --max"
    for name, own in found.items():
        if own.verdict == "no significant drop" and abs(own.difference) > own.tolerance:
            raise S2SError(
                f"{system}: {name} got worse by {abs(own.difference):.4g}, but {units} rows are "
                f"too few to tell that from chance; {remedy}"
            )
    log.warning("%d rows are too few for any drop to be significant; %s", units, remedy)


def _score(
    measure: Measure,
    tallies: Tallies,
    sides: tuple[Tally, Tally | None],
    drawn: Array,
    comparison: Comparison | None,
) -> Score:
    own, baseline = sides

    def parts(way: Way) -> dict[str, Part]:
        ours = measure.score(own.sums[way])
        theirs = measure.score(baseline.sums[way]) if baseline else np.full_like(ours, np.nan)
        return {
            value or UNKNOWN: Part(
                _defined(ours[place]),
                measure.metrics[value].signature if way == GROUPS else measure.signature,
                tallies.rows[way][value],
                _defined(theirs[place]),
            )
            for place, value in enumerate(tallies.values[way])
            if tallies.rows[way][value]
        }

    return Score(
        score=float(measure.score(own.total)),
        signature=measure.signature,
        rows=tallies.rows[GROUPS].total(),
        interval=interval(drawn),
        counts=dict(zip(measure.kind.counts, map(int, own.total), strict=False)),
        groups=parts(GROUPS) if len(measure.metrics) > 1 else {},
        by={way: parts(way) for way in tallies.values if isinstance(way, str)},
        baseline=comparison,
        types=_by_type(measure, own, baseline),
    )


def _by_type(measure: Measure, own: Tally, baseline: Tally | None) -> dict[str, Part]:
    if not isinstance(metric := next(iter(measure.metrics.values())), EntityScore):
        return {}
    theirs = {k: v[0] for k, v in metric.by_type(baseline.total).items()} if baseline else {}
    return {
        name: Part(score, measure.signature, count, theirs.get(name))
        for name, (score, count) in metric.by_type(own.total).items()
    }


def _defined(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None
