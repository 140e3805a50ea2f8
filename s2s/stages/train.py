"""train: a tokenized dataset to a run."""

import logging
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from s2s.errors import S2SError, unknown_name
from s2s.metrics import higher_is_better
from s2s.models import FAMILIES, PRESETS
from s2s.ops import Hardware
from s2s.stages.convert import resolve
from s2s.store.artifact import Artifact, PathLike
from s2s.store.lock import writer_lock
from s2s.store.model import PRETRAINED, open_model
from s2s.store.publish import Recipe
from s2s.store.settings import flatten, read_settings
from s2s.store.shards import read_table, split_sizes
from s2s.tasks import task_named
from s2s.tasks.translate import Translation
from s2s.training.config import Budget, TrainConfig
from s2s.training.defaults import Census, default_preset, with_defaults
from s2s.training.loop import Trainer
from s2s.training.run import Run
from s2s.training.schedule import Schedule
from s2s.training.validation import LOSS

log = logging.getLogger(__name__)

REVISION = 1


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
    force: bool = False,
    output: PathLike | None = None,
) -> Artifact:
    """Train, or go on training, and return the run.

    `model` is a preset's name, or a model to fine-tune. `settings` go over those in the YAML file
    `config`: the fields of `TrainConfig`, and the model's as "model.NAME".

    >>> train(dataset, model="transformer-small", settings={"seed": 2}, max_minutes=10)
    """
    budget = Budget(max_steps, epochs, max_minutes)
    data = _open_dataset(dataset)
    train_rows = split_sizes(data)["train"]
    values = read_settings(config) | flatten(settings or {})
    named = values.pop("model", None)
    chosen, shape = _split_settings(values)
    hardware = Hardware.choose(device, chosen.precision, threads)

    torch.default_generator.manual_seed(chosen.seed)
    task, base = _first_weights(data, model or named or default_preset(train_rows), shape)
    task.check_tokenizer(data)
    rows, valid_rows = (_within_positions(task, data, split) for split in ("train", "valid"))
    task.adapt_to(data, rows, chosen)
    census, valid_census = (
        Census.of(task, split, chosen.max_length) for split in (rows, valid_rows)
    )
    if not census.rows:
        raise S2SError(
            f"{data}: every training row is longer than {chosen.max_length} tokens; "
            "raise the limit with --set max_length=N"
        )
    origin = base.manifest.details["origin"] if base else f"seed {chosen.seed}"
    resolved = with_defaults(
        chosen, task, census, valid_census, base is not None, origin.startswith(PRETRAINED)
    )

    options = resolved.model_dump() | flatten({"model": task.network.config.model_dump()})
    del options["micro_batch_tokens"]  # Placement, so that a run can resume in less memory.
    inputs = {"dataset": data} | ({"model": base} if base else {})
    recipe = Recipe("train", REVISION, "run", task.name, options, inputs)
    with writer_lock(recipe.folder(output)) as scratch:
        run = Run(recipe, recipe.folder(output), scratch, force)
        if Schedule(resolved, budget).finished(run.state):
            log.info("%s is up to date, at step %d", run.folder, run.state.step)
            return run.finish()
        if checkpoint := run.resume_checkpoint():
            task = type(task).load(checkpoint)
        task.network.to(hardware.device)
        run.details |= {
            "origin": origin,
            "parameters": sum(p.numel() for p in task.network.parameters()),
            "hardware": str(hardware),
            "rows": census.rows,
            "rows_too_long": census.too_long,
            "rows_beyond_positions": train_rows - len(rows),
        }
        _announce(run, resolved, base)
        Trainer(task, valid_rows, run, resolved, budget, hardware).fit(rows)
        return run.finish()


def _open_dataset(path: PathLike) -> Artifact:
    data = Artifact.open(path, "dataset")
    if missing := {"train", "valid"} - split_sizes(data).keys():
        raise S2SError(f"{data}: has no {min(missing)} split; prepare it with --{min(missing)}")
    if "tokenizer" not in data.manifest.details:
        raise S2SError(f"{data}: is not tokenized; pipe it through `s2s tokenize` first")
    return data


def _split_settings(values: dict[str, Any]) -> tuple[TrainConfig, dict[str, Any]]:
    """Those of training, and those of the model's shape."""
    own, shape = {}, {}
    for key, value in values.items():
        if key.startswith("model."):
            shape[key.removeprefix("model.")] = value
        elif any(key in family.Config.model_fields for family in FAMILIES.values()):
            raise unknown_name("setting", key, [f"model.{key}"])
        else:
            own[key] = value
    chosen = TrainConfig.parse(own)
    if chosen.valid_metric != LOSS:
        higher_is_better(chosen.valid_metric)  # Refuses an unknown name before any training.
    return chosen, shape


def _first_weights(
    data: Artifact, model: PathLike, shape: dict[str, Any]
) -> tuple[Translation, Artifact | None]:
    """The task with its network, and the model that it was loaded from unless it is new."""
    task_class = task_named(data.manifest.task)
    if isinstance(model, str) and model in PRESETS:
        return task_class.create(data, model, shape), None
    path = resolve(model)
    if isinstance(path, str) and "/" not in path and not Path(path).exists():
        raise unknown_name("model", path, PRESETS)
    base = open_model(path)
    task = task_class.load(base)
    own = task.network.config
    if own.parse(own.model_dump() | shape, "model.") != own:
        raise S2SError(f"{model}: a trained model keeps its shape; leave out the model.* settings")
    return task, base


def _within_positions(task: Translation, data: Artifact, split: str) -> pa.Table:
    """A split, still mapped, without the rows that the model has too few positions for."""
    table, longest_output = read_table(data, split), task.network.longest_output
    if longest_output(1) is None:
        return table
    sources, targets = (pc.list_value_length(table[name]).to_numpy() for name in task.columns)
    lengths, places = np.unique(sources, return_inverse=True)
    limits = np.array([longest_output(int(length)) for length in lengths])
    dropped = np.flatnonzero(targets > limits[places]).tolist()
    if len(dropped) == len(table):
        raise S2SError(f"{data}: every {split} row is longer than the model has positions for")
    if dropped:
        log.warning(
            "dropped %d of %d %s rows, which are longer than the model has positions for",
            len(dropped), len(table), split,
        )  # fmt: skip
    runs = pairwise([-1, *dropped, len(table)])
    return pa.concat_tables(table[gap + 1 : stop] for gap, stop in runs if stop > gap + 1)


def _announce(run: Run, config: TrainConfig, base: Artifact | None) -> None:
    facts = run.details
    log.info(
        "%s: %.1fM parameters, %s rows, %s target tokens an update; %s",
        run.folder, facts["parameters"] / 1e6, f"{facts['rows']:,}", f"{config.batch_tokens:,}",
        facts["hardware"],
    )  # fmt: skip
    if run.state.step:
        log.info("resuming from step %d", run.state.step)
    elif base:
        log.info("fine-tuning %s", base)
    if dropped := facts["rows_too_long"]:
        log.warning(
            "dropped %d of %d training rows of over %d tokens (see --set max_length=N)",
            dropped, dropped + facts["rows"], config.max_length,
        )  # fmt: skip
