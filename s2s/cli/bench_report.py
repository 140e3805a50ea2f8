"""What every `s2s bench` subcommand does with its result: print it, and gate it on a baseline."""

import functools
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from s2s.cli.layout import columns
from s2s.cli.options import json_option
from s2s.cli.pipe import emit

if TYPE_CHECKING:
    from s2s.bench.baseline import Comparison
    from s2s.bench.result import Result

log = logging.getLogger(__name__)

Report = tuple["Result", Sequence[Sequence[str]]]
"""A result, and its table for people."""

BLUNT_PERCENT = 50

_percent = functools.partial(click.option, type=float, metavar="PERCENT")
_OPTIONS = [
    click.option(
        "--baseline", metavar="FILE", help="Earlier --json output. Exit 1 if this run is worse."
    ),
    _percent("--tolerance", help="Pass a figure that is worse by no more than this.  [default: 0]"),
    _percent("--noise", help="Speed's assumed standard deviation between runs.  [default: 7]"),
    click.option(
        "--alpha", type=float, metavar="P", help="The chance of a false alarm.  [default: 0.05]"
    ),
    json_option,
]


def reported(command: Callable[..., Report]) -> Callable[..., None]:
    """Adds --json, --baseline and its limits to a subcommand that returns a `Report`."""

    @functools.wraps(command)
    def report(baseline: str | None, as_json: bool, **options: Any) -> None:
        from s2s.bench.baseline import Baseline

        limits = {name: options.pop(name) for name in ("tolerance", "noise", "alpha")}
        limits = {name: value for name, value in limits.items() if value is not None}
        if limits and baseline is None:
            raise click.UsageError(f"--{next(iter(limits))} needs --baseline")
        if baseline in ("", "-"):
            raise click.UsageError("--baseline takes the name of a file")
        name = str(click.get_current_context().command.name)
        gate = Baseline.read(baseline, name, **limits) if baseline else None  # Before the work.
        result, table = command(**options)
        compared = None
        try:
            compared = gate.compare(result) if gate else None
        finally:  # A refused comparison does not cost the measurement.
            fields = asdict(result) | ({"comparison": asdict(compared)} if compared else {})
            emit(*([json.dumps(fields)] if as_json else [*columns(table), *_changes(compared)]))
        if compared:
            _explain(compared)
            click.get_current_context().exit(1 if compared.failed else 2 * bool(compared.too_noisy))

    for option in reversed(_OPTIONS):
        option(report)
    return report


def _changes(compared: "Comparison | None") -> list[str]:
    if not compared:
        return []
    runs = compared.baseline_runs
    rows = [["", f"baseline ({runs} run{'s' * (runs > 1)})", "now", "worse by", "noise", ""]]
    marks = dict.fromkeys(compared.failed, "FAILED") | dict.fromkeys(compared.too_noisy, "NOISY")
    for name, it in compared.changes.items():
        figures = [f"{x:,.0f}" if x >= 1000 else f"{x:#.4g}" for x in (it.baseline, it.value)]
        percents = [f"{x:.1f}%" for x in (it.worse_percent, it.noise_percent)]
        rows.append([name, *figures, *percents, marks.get(name, "ok")])
    return ["", *columns(rows, {1, 2, 3, 4})]


def _explain(compared: "Comparison") -> None:
    if compared.hardware_differences:
        log.warning(
            "the hardware differs from the baseline's, which may explain a change or hide one: %s",
            "; ".join(compared.hardware_differences),
        )
    for name, it in compared.changes.items():
        if name in compared.failed:
            log.error(
                "%s is %.1f%% worse than the baseline, and noise explains %.1f%%",
                name, it.worse_percent, it.noise_percent,
            )  # fmt: skip
        elif name in compared.too_noisy:
            log.error(
                "%s is %.1f%% worse than the baseline, but this run is too noisy to judge; "
                "measure again, for longer or on a quiet machine",
                name, it.worse_percent,
            )  # fmt: skip
        elif it.noise_percent > BLUNT_PERCENT:
            log.warning(
                "%s is so noisy that %.0f%% worse would pass; measure for longer, or elsewhere",
                name, it.noise_percent,
            )  # fmt: skip
