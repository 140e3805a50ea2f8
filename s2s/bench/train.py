"""The speed of training, measured on a real run in a temporary folder."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from s2s.bench.memory import memory_measures
from s2s.bench.result import Measure, Result
from s2s.errors import S2SError
from s2s.search.ngram import NGRAM
from s2s.stages.train import train
from s2s.store.artifact import Artifact, PathLike
from s2s.store.settings import read_settings
from s2s.store.uses import TEMPORARY
from s2s.training.journal import LOG

WARMUP_STEPS = 5
WINDOWS = 5


@dataclass(frozen=True)
class TrainingSpeed(Result):
    tokens_per_second: float
    """Target tokens, with no padding, over all the steps after the warm-up."""
    windows: list[float]
    """The same for consecutive parts of the run. Their spread shows the noise."""
    steps: int
    tokens_per_step: float
    peak_memory_mb: float
    parameters: int
    optimizer: str


@dataclass(frozen=True)
class Steps:
    """The timed steps of a run, whose folder is gone."""

    run: Artifact
    tokens: np.ndarray
    seconds: np.ndarray
    exchange_seconds: float
    data_seconds: float

    @property
    def rate(self) -> float:
        return float(self.tokens.sum() / self.seconds.sum())


def bench_train(dataset: PathLike, *, steps: int = 50, **options: Any) -> TrainingSpeed:
    """Time `steps` updates in one process, with `train`'s options."""
    timed, memory = timed_steps(dataset, steps, procs=1, **options), memory_measures()
    parts = np.array_split(np.arange(steps), min(WINDOWS, steps))
    windows = [float(timed.tokens[part].sum() / timed.seconds[part].sum()) for part in parts]
    manifest = timed.run.manifest
    return TrainingSpeed(
        benchmark="train",
        workload=training_workload(timed.run) | {"steps": steps},
        measures={"tokens_per_second": Measure(timed.rate, "rate", windows)} | memory,
        tokens_per_second=timed.rate,
        windows=windows,
        steps=steps,
        tokens_per_step=float(timed.tokens.mean()),
        peak_memory_mb=memory["peak_memory_mb"].value,
        parameters=manifest.details["parameters"],
        optimizer=manifest.options["optimizer"],
        hardware=manifest.details["hardware"],
    )


def timed_steps(
    dataset: PathLike,
    steps: int,
    *,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Steps:
    """Start-up, compiling and a few first steps are left out, and nothing is validated."""
    total = WARMUP_STEPS + steps
    # Dropout runs at its full rate from the start, as it does for most of a long run.
    settings = {"dropout_epochs": 0} | read_settings(config) | dict(settings or {})
    if (options.get("model") or settings.get("model")) == NGRAM:
        raise S2SError("an n-gram model is counted, and has no steps to time")
    with tempfile.TemporaryDirectory(prefix=TEMPORARY) as folder:
        output = Path(folder, "run")
        run = train(
            dataset, settings=settings, max_steps=total, rehearsal=True, output=output, **options
        )
        records = [json.loads(line) for line in (run.path / LOG).read_text().splitlines()]

    def column(key: str) -> np.ndarray:
        return np.array([record.get(key, 0) for record in records[WARMUP_STEPS - 1 :]])

    seconds = np.diff(column("seconds"))
    exchange, data = (float(column(f"{part}_seconds")[1:].sum()) for part in ("exchange", "data"))
    return Steps(run, np.diff(column("tokens")), seconds, exchange, data)


def training_workload(run: Artifact) -> dict[str, Any]:
    """A run's data and resolved settings, less those of validation, which is not timed."""
    options = {k: v for k, v in run.manifest.options.items() if not k.startswith("valid_")}
    return {"dataset": run.manifest.inputs["dataset"].digest[:16]} | options
