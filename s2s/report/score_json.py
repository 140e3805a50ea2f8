"""Scores as one JSON object, keyed by metric."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from s2s.messages import loggable
from s2s.metrics.results import Example, Part, Report


def as_json(reports: Sequence[Report]) -> str:
    found = {
        name: {"systems": {report.system: _fields(report, name) for report in reports}}
        if len(reports) > 1
        else _fields(reports[0], name)
        for name in reports[0].scores
    }
    return loggable(json.dumps(found, allow_nan=False))


def _fields(report: Report, metric: str) -> dict[str, Any]:
    own = report.scores[metric]
    fields = {"score": own.score, "signature": own.signature, "rows": own.rows}
    optional = {
        "groups": _parts(own.groups),
        "by": {column: _parts(parts) for column, parts in own.by.items()},
        "types": {
            name: {"score": part.score, "entities": part.rows}
            | ({} if part.baseline is None else {"baseline": part.baseline})
            for name, part in own.types.items()
        },
        "baseline": own.baseline
        and {"name": report.baseline, **asdict(own.baseline), "passed": not own.baseline.failed},
        "gates": [
            {gate.bound: gate.limit, "passed": gate.passes(own.score)}
            for gate in report.gates
            if gate.metric == metric
        ],
    }
    if metric == report.ranked_by:
        optional["examples"] = [_example(example) for example in report.examples]
        optional["confusions"] = [asdict(confusion) for confusion in report.confusions]
        optional["matrix"] = report.matrix
    present = {key: value for key, value in optional.items() if value}
    return {**fields, "interval": own.interval, **own.counts, **present}


def _parts(parts: dict[str, Part]) -> dict[str, Any]:
    return {
        value: {"score": part.score, "signature": part.signature, "rows": part.rows}
        | ({} if part.baseline is None else {"baseline": part.baseline})
        for value, part in parts.items()
    }


def _example(example: Example) -> dict[str, Any]:
    left_out = ("gap", "baseline_edits")
    return {k: v for k, v in asdict(example).items() if v is not None and k not in left_out}
