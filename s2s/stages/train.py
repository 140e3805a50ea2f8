"""train: a tokenized dataset to a run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from s2s.errors import S2SError, unknown_name
from s2s.metrics import higher_is_better
from s2s.models import FAMILIES, PRESETS
from s2s.ops import Hardware
from s2s.store.artifact import Artifact, PathLike
from s2s.store.lock import writer_lock
from s2s.store.model import open_model
from s2s.store.publish import Recipe
from s2s.store.settings import flatten, read_settings
from s2s.store.shards import read_table, split_sizes
from s2s.tasks import task_named
from s2s.training.config import Budget, TrainConfig
from s2s.training.defaults import Census, default_preset, default_settings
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
    data = Artifact.open(dataset, "dataset")
    if missing := {"train", "valid"} - split_sizes(data).keys():
        raise S2SError(f"{data}: has no {min(missing)} split; prepare it with --{min(missing)}")
    rows, valid_rows = read_table(data, "train"), read_table(data, "valid")
    task_class = task_named(data.manifest.task)
    if not set(task_class.columns) <= set(rows.column_names):
        raise S2SError(f"{data.path}: is not tokenized; pipe it through `s2s tokenize` first")

    values = read_settings(config) | flatten(settings or {})
    shape = {
        key.removeprefix("model."): values.pop(key)
        for key in list(values)
        if key.startswith("model.")
    }
    model = model or values.get("model") or default_preset(len(rows))
    values.pop("model", None)
    for key in values.keys() & {
        name for family in FAMILIES.values() for name in family.Config.model_fields
    }:
        raise unknown_name("setting", key, [f"model.{key}"])
    chosen = TrainConfig.parse(values)
    hardware = Hardware.choose(device, chosen.precision, threads)

    inputs = {"dataset": data}
    torch.default_generator.manual_seed(chosen.seed)
    if isinstance(model, str) and model in PRESETS:
        task = task_class.create(data, str(model), shape)
        origin = f"seed {chosen.seed}"
    elif isinstance(model, str) and "/" not in model and not Path(model).exists():
        raise unknown_name("model", model, PRESETS)
    else:
        inputs["model"] = open_model(model)
        log.info("fine-tuning %s", inputs["model"])
        task = task_class.load(inputs["model"])
        origin = inputs["model"].manifest.details["origin"]
        own = task.network.config
        if own.parse(own.model_dump() | shape, "model.") != own:
            raise S2SError(
                f"{model}: a trained model keeps its shape; leave out the model.* settings"
            )
    task.adapt_to(data, rows, chosen.max_length)

    census = Census.of(task, rows, chosen.max_length)
    if not census.rows:
        raise S2SError(
            f"{data.path}: every training row is longer than {chosen.max_length} tokens; "
            "raise the limit with --set max_length=N"
        )
    given = chosen.model_dump(exclude_unset=True)
    valid_census = Census.of(task, valid_rows, chosen.max_length)
    resolved = TrainConfig.parse(
        default_settings(task, census, valid_census, chosen, "model" in inputs) | given
    )
    if resolved.valid_metric != LOSS:
        higher_is_better(resolved.valid_metric)  # Refuses an unknown name before any training.

    options = resolved.model_dump() | flatten({"model": task.network.config.model_dump()})
    del options["micro_batch_tokens"]  # Placement, so that a run can resume in less memory.
    recipe = Recipe("train", REVISION, "run", task.name, options, inputs)
    folder = recipe.folder(output)
    with writer_lock(folder) as scratch:
        run = Run(recipe, folder, scratch, force)
        if Schedule(resolved, budget).finished(run.state):
            log.info("%s is up to date, at step %d", folder, run.state.step)
            return run.finish()
        if checkpoint := run.resume_checkpoint():
            log.info("resuming %s from step %d", folder, run.state.step)
            task = task_class.load(checkpoint)
        task.network.to(hardware.device)
        parameters = sum(p.numel() for p in task.network.parameters())
        log.info(
            "%s: %.1fM parameters, %s rows, %s target tokens an update; %s",
            folder, parameters / 1e6, f"{census.rows:,}", f"{resolved.batch_tokens:,}", hardware,
        )  # fmt: skip
        if census.too_long:
            log.warning(
                "dropped %d of %d training rows of over %d tokens (see --set max_length=N)",
                census.too_long, len(rows), resolved.max_length,
            )  # fmt: skip
        run.details |= {
            "origin": origin,
            "parameters": parameters,
            "hardware": str(hardware),
            "rows": census.rows,
            "rows_too_long": census.too_long,
        }
        Trainer(task, valid_rows, run, resolved, budget, hardware).fit(rows)
        return run.finish()
