"""`--baseline`: earlier results of any benchmark, and the gate that a new one must pass."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, get_args

from s2s.bench.noise import Change, change
from s2s.bench.result import Kind, Measure, Result
from s2s.errors import S2SError
from s2s.store.artifact import PathLike
from s2s.store.lines import display_name, open_bytes

MAX_BYTES = 16 << 20
ALPHA = 0.05
NOISE_PERCENT = 7.0
"""With this standard deviation, two runs on one machine typically differ by 10%."""
MEMORY_NOISE_PERCENT = 2.0

_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Comparison:
    changes: dict[str, Change]
    failed: list[str]
    """The measures that got worse, significantly and by more than the tolerance."""
    too_noisy: list[str]
    """Those that would have failed but for the new run's own spread. They have not passed."""
    baseline_runs: int
    hardware_differences: list[str]


@dataclass(frozen=True)
class Baseline:
    """Percentages are those of `--tolerance` and `--noise`.

    >>> found = Baseline.read("speed.json", "decode").compare(bench_decode("my-model"))
    >>> found.failed, found.too_noisy
    ([], [])
    """

    name: str
    runs: list[Result]
    tolerance: float = 0.0
    alpha: float = ALPHA
    """The chance of a false alarm, over all the measures together."""
    noise: float = NOISE_PERCENT

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < math.inf:
            raise S2SError(f"--tolerance {self.tolerance}: give a percentage, 0 or more")
        if not 0 < self.noise <= 100:
            raise S2SError(f"--noise {self.noise}: give a percentage above 0, up to 100")
        if not 1e-6 <= self.alpha <= 0.5:
            raise S2SError(f"--alpha {self.alpha}: give a level from 0.000001 to 0.5")

    @classmethod
    def read(cls, path: PathLike, benchmark: str, **limits: float) -> "Baseline":
        """`path` holds the `--json` output of one or more runs."""
        name = display_name(path)
        remedy = f"write one with `s2s bench {benchmark} ... --json >> FILE`"
        with open_bytes(path) as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise S2SError(f"{name}: larger than the limit of {MAX_BYTES >> 20} MB for a baseline")
        try:
            text = content.decode(json.detect_encoding(content))  # PowerShell's `>` writes UTF-16.
            runs = [_result(stored) for stored in _documents(text)]
        except json.JSONDecodeError as error:
            raise S2SError(f"{name}:{error.lineno}: not valid JSON; {remedy}") from None
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise S2SError(f"{name}: not a benchmark's result; {remedy}") from None
        if not (runs := [run for run in runs if run.benchmark == benchmark]):
            raise S2SError(f"{name}: has no result of `s2s bench {benchmark}`; {remedy}")
        return cls(name, runs, **limits)

    def compare(self, result: Result) -> Comparison:
        """Against the runs of the same workload, and of those, any on the same hardware."""
        new = _result(json.loads(json.dumps(asdict(result))))  # As a file would hold it.
        unlike = [_differences(run.workload, new.workload) for run in self.runs]
        if all(unlike):
            raise S2SError(
                f"{self.name}: is of another workload ({'; '.join(min(unlike, key=len)[:3])})\n"
                "run the command that wrote it, or write a new baseline"
            )
        runs = [run for run, found in zip(self.runs, unlike, strict=True) if not found]
        nearest = min(reversed(runs), key=lambda run: len(_differences(_place(run), _place(new))))
        runs = [run for run in runs if _place(run) == _place(nearest)]
        old = {
            name: found
            for name in new.measures
            if (found := [run.measures[name] for run in runs if name in run.measures])
        }
        if not old:
            raise S2SError(f"{self.name}: has none of this benchmark's measures; write it again")
        level, changes = self.alpha / len(old), {}
        for name, found in old.items():
            measure = new.measures[name]
            assumed = MEMORY_NOISE_PERCENT if measure.kind == "memory" else self.noise
            changes[name] = change(found, measure, assumed / 100, level)
        failed: list[str] = []
        too_noisy: list[str] = []
        for name, it in changes.items():
            if it.worse_percent > max(it.steady_noise_percent, self.tolerance):
                (failed if it.worse_percent > it.noise_percent else too_noisy).append(name)
        hardware = _differences(_place(nearest), _place(new))
        return Comparison(changes, failed, too_noisy, len(runs), hardware)


def _documents(text: str) -> Iterator[Any]:
    """JSON values one after another, as `>>` leaves them, or in a list, as `jq -s` does."""
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield from value if isinstance(value, list) else [value]


def _result(stored: dict[str, Any]) -> Result:
    measures = {name: Measure(**it) for name, it in stored["measures"].items()}
    for it in measures.values():
        if it.kind not in get_args(Kind) or not all(0 < x < 1e30 for x in [it.value, *it.samples]):
            raise ValueError("a measure is not a positive number")
    return Result(
        benchmark=stored["benchmark"],
        workload=dict(stored["workload"]),
        measures=measures,
        hardware=stored["hardware"],
        machine=dict(stored["machine"]),
    )


def _place(run: Result) -> dict[str, Any]:
    return run.machine | {"device": run.hardware}


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [
        f"{key} was {json.dumps(old.get(key))}, and is {json.dumps(new.get(key))}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
