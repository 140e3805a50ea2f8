"""How training speeds up with more processes at one global batch, and a projection from that."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from s2s.bench.result import Measure, Result
from s2s.bench.train import Steps, timed_steps, training_workload
from s2s.ops import Hardware
from s2s.store.artifact import PathLike

PROJECTED_COUNTS = (2, 4, 8, 16, 32, 64)
HOP_SECONDS = 1e-5
"""What the projection takes each step round a ring to cost, beside its bytes."""


@dataclass(frozen=True)
class Measured:
    processes: int
    tokens_per_second: float
    """The median of the rounds."""
    speedup: float
    """Over the fewest processes, as the median of each round's ratio."""
    efficiency: float
    compute: float
    """This and the next two are shares of the first process's time."""
    communication: float
    """It includes waiting for the slowest process."""
    data_wait: float


@dataclass(frozen=True)
class Projected:
    gpus: int
    speedup: float
    efficiency: float


@dataclass(frozen=True)
class Projection:
    """Not measured. Each GPU takes the whole measured batch, and nothing overlaps the exchange."""

    link_gbps: float
    gpu_speed: float
    exchanged_bytes: int
    rows: list[Projected]
    measured: bool = False


@dataclass(frozen=True)
class Scaling(Result):
    measured: list[Measured]
    projection: Projection
    tokens_per_step: float


def bench_scaling(
    dataset: PathLike,
    *,
    procs: Sequence[int] = (),
    steps: int = 20,
    rounds: int = 3,
    link_gbps: float = 100.0,
    gpu_speed: float = 1.0,
    device: str = "auto",
    threads: int | None = None,
    **options: Any,
) -> Scaling:
    """Time each count of processes in turn. On a CPU, each process has one thread by default.

    `gpu_speed` is how many times as fast as a process here the projection's GPUs are.
    """
    on_gpu = Hardware.choose(device).device.type == "cuda"
    most = (
        torch.cuda.device_count() if on_gpu else max(torch.get_num_threads() // (threads or 1), 2)
    )
    counts = sorted({1, *(procs or (2**power for power in range(most.bit_length())))})
    runs: dict[int, list[Steps]] = {count: [] for count in counts}
    for _ in range(rounds):
        for count in counts:
            runs[count].append(
                timed_steps(
                    dataset, steps, procs=count, device=device, threads=threads or 1, **options
                )
            )
    alone = runs[1][0]
    step_seconds = statistics.median(float(run.seconds.mean()) for run in runs[1])
    return Scaling(
        benchmark="scaling",
        workload=training_workload(alone.run) | {"steps": steps, "procs": counts},
        measures={
            f"tokens_per_second/{count}": Measure(statistics.median(rates), "rate", rates)
            for count in counts
            if (rates := [run.rate for run in runs[count]])
        },
        hardware=alone.run.manifest.details["hardware"],
        measured=[_measured(count, runs[count], runs[1]) for count in counts],
        projection=project(step_seconds, _exchanged_bytes(alone), link_gbps, gpu_speed),
        tokens_per_step=float(alone.tokens.mean()),
    )


def project(step_seconds: float, size: int, link_gbps: float, gpu_speed: float) -> Projection:
    """A ring all-reduce sends each byte 2(n - 1)/n times over each link, in 2(n - 1) hops."""
    compute, rows = step_seconds / gpu_speed, []
    for gpus in PROJECTED_COUNTS:
        exchange = 2 * (gpus - 1) * (size * 8 / (link_gbps * 1e9) / gpus + HOP_SECONDS)
        efficiency = compute / (compute + exchange)
        rows.append(Projected(gpus, gpus * efficiency, efficiency))
    return Projection(link_gbps, gpu_speed, size, rows)


def _exchanged_bytes(steps: Steps) -> int:
    """The gradient. Handing round Muon's results costs up to half as much again."""
    manifest = steps.run.manifest
    return manifest.details["parameters"] * (6 if manifest.options["optimizer"] == "muon" else 4)


def _measured(count: int, runs: list[Steps], alone: list[Steps]) -> Measured:
    speedup = statistics.median(run.rate / one.rate for run, one in zip(runs, alone, strict=True))
    whole, exchange, data = np.sum(
        [[run.seconds.sum(), run.exchange_seconds, run.data_seconds] for run in runs], axis=0
    ).tolist()
    rate, shares = statistics.median(run.rate for run in runs), (exchange / whole, data / whole)
    return Measured(count, rate, speedup, speedup / count, 1 - sum(shares), *shares)
