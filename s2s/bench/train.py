"""The speed of training, measured on a real run in a temporary folder."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from s2s.bench.memory import memory_measures
from s2s.bench.result import Measure, Result
from s2s.stages.train import train
from s2s.store.artifact import Artifact, PathLike
from s2s.store.settings import read_settings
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


def bench_train(
    dataset: PathLike,
    *,
    steps: int = 50,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> TrainingSpeed:
    """Time `steps` updates, with `train`'s options. Start-up and validation are left out."""
    total = WARMUP_STEPS + steps
    # Dropout runs at its full rate from the start, as it does for most of a long run.
    defaults = {
        "dropout_epochs": 0,
        "valid_rows": 1,
        "valid_metric": "loss",
        "valid_every": 2 * total,
    }
    with tempfile.TemporaryDirectory(prefix="s2s-") as folder:
        run = train(
            dataset,
            settings=defaults | read_settings(config) | dict(settings or {}),
            max_steps=total,
            output=Path(folder, "run"),
            **options,
        )
        costs = step_costs(run.path)[WARMUP_STEPS:]
    windows = [_rate(part) for part in np.array_split(costs, min(WINDOWS, steps))]
    memory = memory_measures()
    return TrainingSpeed(
        benchmark="train",
        workload=training_workload(run) | {"steps": steps},
        measures={"tokens_per_second": Measure(_rate(costs), "rate", windows)} | memory,
        tokens_per_second=_rate(costs),
        windows=windows,
        steps=steps,
        tokens_per_step=float(costs[:, 0].mean()),
        peak_memory_mb=memory["peak_memory_mb"].value,
        parameters=run.manifest.details["parameters"],
        optimizer=run.manifest.options["optimizer"],
        hardware=run.manifest.details["hardware"],
    )


def training_workload(run: Artifact) -> dict[str, Any]:
    """A run's data and resolved settings, less those of validation, which is not timed."""
    options = {k: v for k, v in run.manifest.options.items() if not k.startswith("valid_")}
    return {"dataset": run.manifest.inputs["dataset"].digest[:16]} | options


def step_costs(run: Path) -> np.ndarray:
    """[steps, 2]: each step's tokens and seconds, less any validation and save before it."""
    records = [
        {"tokens": 0, "seconds": 0.0},
        *map(json.loads, (run / LOG).read_text().splitlines()),
    ]
    return np.array(
        [
            (
                now["tokens"] - before["tokens"],
                now["seconds"] - before["seconds"] - now.get("paused", 0),
            )
            for before, now in pairwise(records)
        ]
    )


def _rate(costs: np.ndarray) -> float:
    return float(costs[:, 0].sum() / costs[:, 1].sum())
