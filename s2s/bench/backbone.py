"""The latency and memory of a model's body over a grid of shapes, beside those of transformers."""

import csv
import json
import logging
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from s2s.bench.backbone_step import OURS, PEER, Step, peer_precision
from s2s.bench.result import Measure, Result
from s2s.errors import S2SError, unknown_name
from s2s.ops import Hardware
from s2s.stages.convert import HUB, is_foreign, resolve
from s2s.store.artifact import PathLike
from s2s.store.model import open_model, read_config

log = logging.getLogger(__name__)

SHAPES = {
    "inference": [(1, 128), (1, 512), (8, 32), (8, 128), (32, 512)],
    "training": [*product((4, 8, 16, 32), [128]), *product((1, 2, 4, 8), [512])],
}
"""(batch size, length), as in GluonNLP's benchmark."""
CSV_COLUMNS = ("model", "batch_size", "sequence_length", "latency", "memory")
_TASKS = ("classify", "tag", "translate")


@dataclass(frozen=True)
class Row:
    model: str
    system: str
    precision: str
    batch_size: int
    sequence_length: int
    latency: float | None = None
    """Seconds, in the median pass."""
    memory: float | None = None
    """The peak in MB: torch's on a GPU, and otherwise the whole process's."""
    passes: Sequence[float] = ()
    failure: str | None = None


@dataclass(frozen=True)
class BackboneSpeed(Result):
    rows: list[Row]

    def write_csv(self, path: PathLike) -> None:
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            for row in self.rows:
                name = row.model if row.system == OURS else f"{PEER}:{row.model.removeprefix(HUB)}"
                writer.writerow(asdict(row) | {"model": name})


def bench_backbone(
    models: Sequence[PathLike],
    *,
    mode: str = "inference",
    batch_sizes: Sequence[int] = (),
    lengths: Sequence[int] = (),
    passes: int = 3,
    peer: bool = True,
    precision: str = "auto",
    device: str = "auto",
    threads: int | None = None,
) -> BackboneSpeed:
    """Each model, shape and system runs in a process of its own, one after another."""
    if mode not in SHAPES:
        raise unknown_name("mode", mode, SHAPES)
    hardware, shapes = Hardware.choose(device, precision, threads), SHAPES[mode]
    if batch_sizes or lengths:
        shapes = list(
            product(dict.fromkeys(batch_sizes or [1, 8]), dict.fromkeys(lengths or [128]))
        )
    names = [os.fspath(model) for model in models]
    systems = {name: _systems(name, hardware, peer) for name in names}
    rows = []
    for name, (batch_size, length) in product(systems, shapes):
        for system, (path, own_precision) in systems[name].items():
            log.info("timing %s in %s, at %d x %d", name, system, batch_size, length)
            kind = hardware.device.type
            step = Step(
                system, path, mode, batch_size, length, passes, kind, own_precision, threads
            )
            rows.append(_measure(name, step))
    measures = {}
    for row in rows:
        if row.system == OURS and row.latency and row.memory:
            key = f"{row.model}/{row.batch_size}x{row.sequence_length}"
            measures[f"latency/{key}"] = Measure(row.latency, "time", list(row.passes))
            measures[f"memory/{key}"] = Measure(row.memory, "memory")
    if not measures:
        raise S2SError(f"nothing could be timed: {rows[0].failure if rows else 'name a model'}")
    workload = {"models": list(systems), "mode": mode, "shapes": shapes, "precision": precision}
    return BackboneSpeed(
        rows, benchmark="backbone", workload=workload, measures=measures, hardware=str(hardware)
    )


def _systems(name: str, hardware: Hardware, peer: bool) -> dict[str, tuple[str, str]]:
    """For each system that can run the model: what it loads, and its precision."""
    model = open_model(resolve(name))
    if model.manifest.task not in _TASKS or "features" in read_config(model)["model"]:
        raise S2SError(f"{name}: is no model that classifies, tags or translates text")
    found = {OURS: (str(model.path), hardware.precision)}
    if peer and is_foreign(name):
        if find_spec(PEER):
            found[PEER] = name.removeprefix(HUB), peer_precision(hardware.precision)
        else:
            log.info("to time %s too, run `pip install %s`", PEER, PEER)
    return found


def _measure(name: str, step: Step) -> Row:
    workload = name, step.system, step.precision, step.batch_size, step.length
    command = [sys.executable, "-m", Step.__module__, json.dumps(asdict(step))]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode < 0:
        return Row(*workload, failure=f"ended by signal {-done.returncode}, perhaps for memory")
    if done.returncode:
        return Row(*workload, failure=done.stderr.strip().rpartition("\n")[2][:200])
    seconds, memory = json.loads(done.stdout.splitlines()[-1])
    return Row(*workload, statistics.median(seconds), memory, seconds)
