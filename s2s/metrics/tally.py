"""The second pass: every system's statistics, summed in each way that the report needs."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np

from s2s.errors import S2SError
from s2s.metrics.baseline import Baseline, BaselineRows
from s2s.metrics.metric import Array, Metric, Settings, joint_signature
from s2s.metrics.panel import LENGTH, LENGTHS, Panel, Row, Survey
from s2s.metrics.table import METRICS
from s2s.progress import progress

GROUPS, UNITS = 0, 1
"""The ways to part the rows that are not a column."""

Way = int | str

_SPOOL_ROWS = 8192


class Measure:
    """A metric over all groups of rows, each cut up as its own language requires."""

    def __init__(self, name: str, settings: Mapping[str, Settings]) -> None:
        self.kind = METRICS[name]
        self.metrics: dict[str, Metric] = {g: self.kind.build(own) for g, own in settings.items()}
        self.signature = joint_signature(metric.signature for metric in self.metrics.values())
        self.score = next(iter(self.metrics.values())).score

    def statistics(self, block: Sequence[Row], system: int) -> Array:
        places: dict[str, list[int]] = {}
        for place, row in enumerate(block):
            places.setdefault(row.group, []).append(place)
        found = [
            self.metrics[group].statistics(
                [getattr(block[place].outputs[system], self.kind.reads) for place in own],
                [block[place].references for place in own],
            )
            for group, own in places.items()
        ]
        return np.vstack(found)[np.argsort(np.concatenate(list(places.values())))]


class Tally:
    """One system's statistics for one metric."""

    def __init__(self, sizes: Mapping[Way, int], spool: IO[bytes] | None) -> None:
        self._sizes, self._spool = sizes, spool
        self.sums: dict[Way, Array] = {}
        """For each way to part the rows, [parts, width]."""

    @property
    def total(self) -> Array:
        return self.sums[GROUPS].sum(0)

    def add(self, statistics: Array, parts: Mapping[Way, Array]) -> None:
        for way, size in self._sizes.items():
            if way not in self.sums:
                self.sums[way] = np.zeros((size, statistics.shape[1]))
            np.add.at(self.sums[way], parts[way], statistics.astype(np.float64))
        if self._spool:
            self._spool.write(statistics.astype(np.int64).tobytes())

    def rows(self) -> Iterator[Array]:
        """Each row's statistics again, in blocks."""
        assert self._spool
        width = len(self.total)
        self._spool.seek(0)
        while data := self._spool.read(_SPOOL_ROWS * width * 8):
            yield np.frombuffer(data, np.int64).reshape(-1, width)


class Tallies:
    """`systems[i][metric]` for the panel's systems in order, and then for a baseline file."""

    def __init__(
        self,
        panel: Panel,
        survey: Survey,
        measures: Mapping[str, Measure],
        by: Sequence[str],
        saved: Baseline | None,
        spools: ExitStack | None,
    ) -> None:
        """With `spools`, each row's statistics are kept on disk until it closes."""
        self._survey = survey
        self.values: dict[Way, list[str]] = {GROUPS: list(survey.scripts)}
        for column in by:
            known = survey.values.get(column, ())
            self.values[column] = list(LENGTHS) if column == LENGTH else sorted(known)
        self._places = {
            way: {value: place for place, value in enumerate(values)}
            for way, values in self.values.items()
        }
        self.rows: dict[Way, Counter[str]] = {way: Counter() for way in self.values}
        sizes = {way: len(values) for way, values in self.values.items()} | {UNITS: survey.units}

        def tally() -> Tally:
            return Tally(sizes, spools.enter_context(tempfile.TemporaryFile()) if spools else None)

        self.systems = [{name: tally() for name in measures} for _ in panel.systems]
        names = [side.name for side in panel.systems]
        if saved:
            self.systems.append({name: tally() for name in measures if name in saved.scores})
            names.append(saved.file.name)
        stored, done = BaselineRows(saved) if saved else None, 0
        with progress("score", survey.rows) as update:
            for block in panel.blocks():
                found = [
                    {name: own.statistics(block, system) for name, own in measures.items()}
                    for system in range(len(panel.systems))
                ]
                if stored:
                    widths = {name: found[0][name].shape[1] for name in self.systems[-1]}
                    found.append(stored.take(len(block), widths))
                parts = self._parts(block, done)
                for system, tallies, statistics in zip(names, self.systems, found, strict=True):
                    for name, own in statistics.items():
                        _check_shared(name, found[0][name], own, f"{names[0]} and {system}", done)
                        tallies[name].add(own, parts)
                done += len(block)
                update(done, f"{done:,} rows")
        if stored:
            totals = {name: own.total for name, own in self.systems[-1].items()}
            stored.finish({name: measures[name].score(own) for name, own in totals.items()})

    def _parts(self, block: Sequence[Row], done: int) -> dict[Way, Array]:
        survey = self._survey
        parts: dict[Way, Array] = {
            UNITS: np.array([survey.unit(number, row) for number, row in enumerate(block, done)])
        }
        for way, places in self._places.items():
            values = [survey.value(way, r) if isinstance(way, str) else r.group for r in block]
            self.rows[way].update(values)
            parts[way] = np.array([places[value] for value in values])
        return parts


def _check_shared(metric: str, ours: Array, theirs: Array, names: str, done: int) -> None:
    if (what := METRICS[metric].shared) and (unlike := ours[:, -1] != theirs[:, -1]).any():
        raise S2SError(
            f"row {done + int(unlike.argmax()) + 1:,} of {names} differs in its number of {what}, "
            f"so {metric} does not compare; choose another --metric"
        )
