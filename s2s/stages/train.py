"""train: a tokenized dataset to a run, in one process or many."""

import gc
import json
import logging
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NoReturn

from s2s.errors import S2SError
from s2s.search.ngram import NGRAM
from s2s.stages.train_job import Job, open_dataset, section, split_settings
from s2s.store.artifact import Artifact, PathLike
from s2s.store.settings import flatten, read_settings
from s2s.training.config import Budget
from s2s.training.ranks.placement import DEFAULT_TIMEOUT, Node, Rank, placement, restarts

log = logging.getLogger(__name__)


def train(
    dataset: PathLike,
    *,
    model: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    epochs: float | None = None,
    max_minutes: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    procs: int | None = None,
    nodes: int | None = None,
    node_rank: int | None = None,
    master: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    zero: int = 0,
    force: bool = False,
    rehearsal: bool = False,
    output: PathLike | None = None,
) -> Artifact:
    """Train, or go on training, and return the run.

    `model` is a preset's name, or a model to fine-tune. `settings` go over those in the YAML file
    `config`: the fields of `TrainConfig`, the model's as "model.NAME", and DeepSpeed's as
    "deepspeed.NAME". Under a launcher, a process whose `dataset` is "" takes the first one's.
    A `rehearsal`, as for timing, leaves only its log.

    >>> train(dataset, model="transformer-small", settings={"seed": 2}, max_minutes=10, procs=2)
    """
    budget, place = (
        Budget(max_steps, epochs, max_minutes),
        placement(procs, nodes, node_rank, master),
    )
    if not 0 < timeout < math.inf:
        raise S2SError(f"--timeout {timeout}: it must be a number of seconds above 0")
    values = read_settings(config) | flatten(settings or {})
    named = values.pop("model", None)
    # Only a string names a preset: a path may have the same name.
    model = (model or named) if isinstance(model, str | None) else str(Path(model).absolute())
    if model == NGRAM:
        if isinstance(place, Rank) or place.count > 1:
            raise S2SError("an n-gram model is counted by one process; start it with no launcher")
        if budget != Budget() or zero or (procs or 1) > 1 or device == "cuda":
            log.warning("an n-gram model is counted in one pass on one core, whatever the options")
        return _count_ngrams(dataset, values, output)
    force = force and not restarts()
    job = Job(
        os.fspath(dataset), model, json.loads(json.dumps(values, default=str)), max_steps, epochs,
        max_minutes, device, threads, zero, force, os.fspath(output) if output else None,
        rehearsal,
    )  # fmt: skip
    folder = (
        _as_rank(job, place, timeout) if isinstance(place, Rank) else _as_node(job, place, timeout)
    )
    return Artifact.open(folder, "run")


def _as_rank(job: Job, rank: Rank, timeout: float) -> str:
    from s2s.stages.train_rank import train_rank
    from s2s.training.ranks.group import joined

    def end(fault: S2SError) -> NoReturn:
        log.error("%s", fault)
        os._exit(2)

    with joined(rank, timeout, end, str(restarts())) as group:
        return train_rank(job.within(rank), group)


def _as_node(job: Job, node: Node, timeout: float) -> str:
    from s2s.stages.train_rank import train_rank
    from s2s.training.ranks.group import Group
    from s2s.training.ranks.launcher import Launcher, processes_for

    open_dataset(job.dataset)
    procs = processes_for(node, job.device, split_settings(job.settings)[0].precision)
    if procs == node.count == 1:
        return _in_the_memory_there_is(job, lambda job: train_rank(job, Group()))
    launcher = Launcher(node, procs, timeout)
    return _in_the_memory_there_is(
        job, lambda job: launcher.run(train_rank.__module__, asdict(job))
    )


def _in_the_memory_there_is(job: Job, attempt: Callable[[Job], str]) -> str:
    """ZeRO cannot take back half a pass, so there, training begins again from its last save."""
    from s2s.training.ranks.meeting import OutOfMemory

    while True:
        try:
            return attempt(job)
        except OutOfMemory as fault:
            smaller = {"micro_batch_tokens": fault.pass_tokens}
        log.warning("out of memory; resuming with micro_batch_tokens=%d", *smaller.values())
        gc.collect()
        job = replace(job, settings=job.settings | smaller, force=False)


def _count_ngrams(dataset: PathLike, values: dict[str, Any], output: PathLike | None) -> Artifact:
    from s2s.stages.train_ngram import train_ngram

    if others := sorted(key for key in values if not key.startswith("model.")):
        raise S2SError(f"{others[0]}: an n-gram model takes only model.order and model.prune")
    return train_ngram(Artifact.open(dataset, "dataset"), section(values, "model"), output)
