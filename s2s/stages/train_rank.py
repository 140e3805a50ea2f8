"""One process's part in training. As a program, it is what the launcher starts."""

import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from s2s.errors import S2SError, unknown_name
from s2s.models import PRESETS
from s2s.models.network import Block
from s2s.ops import Hardware
from s2s.stages.convert import resolve
from s2s.stages.train_job import Job, open_dataset, split_settings
from s2s.store.artifact import Artifact
from s2s.store.lock import writer_lock
from s2s.store.model import PRETRAINED, open_model
from s2s.store.publish import Recipe
from s2s.store.settings import flatten
from s2s.store.shards import read_table, split_sizes
from s2s.tasks import class_for, class_of
from s2s.training.config import PLACEMENT, Budget, TrainConfig
from s2s.training.defaults import census, with_defaults, with_window
from s2s.training.engine import Sharding
from s2s.training.loop import Trainer
from s2s.training.mixing import mixed
from s2s.training.ranks.group import Group
from s2s.training.ranks.launcher import serve
from s2s.training.run import Run
from s2s.training.schedule import Schedule

log = logging.getLogger("s2s.stages.train")  # As a program, it is named "__main__".

REVISION = 2


@dataclass
class _Plan:
    """What every process works out for itself, and must find the same."""

    task: Any
    base: Artifact | None
    rows: pa.Table
    valid_rows: pa.Table
    config: TrainConfig
    recipe: Recipe
    details: dict[str, Any]


def train_rank(job: Job, group: Group) -> str:
    """Returns the run's folder, once the run is finished."""
    if group.local:  # They would only repeat the first.
        logging.getLogger("s2s").setLevel(logging.ERROR)
    datasets = group.gather(job.dataset)
    job = replace(job, dataset=job.dataset or datasets[0])
    chosen, shape, extra = split_settings(job.settings)
    sharding = Sharding(job.zero, extra)
    hardware = Hardware.choose(job.device, chosen.precision, job.threads)
    if len(set(group.gather(hardware.device.type))) > 1:
        raise S2SError("some machines have a GPU and some have none; use --device cpu")
    plan = _plan(job, chosen, shape, sharding)
    schedule = Schedule(plan.config, Budget(job.max_steps, job.epochs, job.max_minutes))
    terms = [plan.recipe.identity, asdict(schedule.budget), asdict(sharding), plan.config.recompute]
    if any(theirs != terms for theirs in group.gather(terms)):
        raise S2SError(
            "the nodes differ in their data, model, settings or budget; give one command"
        )
    epochs = mixed(plan.rows, list(plan.task.columns), plan.config.mix, plan.config.seed)
    folder, task, run = plan.recipe.folder(job.output), plan.task, None
    with ExitStack() as stack:
        if group.rank == 0:
            scratch = stack.enter_context(writer_lock(folder))
            run = Run(plan.recipe, folder, scratch, schedule.first_state(), job.force)
        if group.gather(run and schedule.finished(run.state))[0]:
            log.info("%s is up to date", folder)
        else:
            if run and (checkpoint := run.resume_checkpoint()):
                task = type(task).load(checkpoint)
            _set_up(task.network.to(hardware.device), plan.config)
            trainer = Trainer(task, plan.valid_rows, run, schedule, hardware, sharding, group)
            stack.callback(trainer.close)
            if run:
                processes = f"{group.size} processes, each " if group.size > 1 else ""
                run.details |= plan.details | {"hardware": f"{processes}{hardware}"}
                run.begin(task)
                _announce(run, plan, sharding)
            _check_shared(folder, plan.recipe, group)
            trainer.fit(epochs, keeps=not job.rehearsal)
        if run:
            run.finish()
    return str(folder)


def _plan(job: Job, chosen: TrainConfig, shape: dict[str, Any], sharding: Sharding) -> _Plan:
    data = open_dataset(job.dataset)
    torch.default_generator.manual_seed(chosen.seed)
    task, base = _first_weights(data, job.model, shape)
    task.check_tokenizer(data)
    chosen = with_window(chosen, task)
    rows, valid_rows = (
        read_table(data, split) if chosen.window else _fit_rows(task, data, split)
        for split in ("train", "valid")
    )
    train_census, valid_census = (census(task, split, chosen) for split in (rows, valid_rows))
    if not train_census.rows:
        raise S2SError(
            f"{data}: every training row is longer than {task.length_in_words(chosen.max_length)}; "
            "raise the limit with --set max_length=N"
        )
    origin = base.manifest.details["origin"] if base else f"seed {chosen.seed}"
    config = with_defaults(
        chosen, task, train_census, valid_census, base is not None, origin.startswith(PRETRAINED),
        whole_tensors=not sharding.stage,
    )  # fmt: skip
    sharding.check(config)
    task.adapt_to(data, rows, config)
    options = config.model_dump(exclude=set(PLACEMENT)) | {
        "model": task.network.config.model_dump()
    }
    inputs = {"dataset": data} | ({"model": base} if base else {})
    details = {
        "origin": origin,
        "parameters": sum(p.numel() for p in task.network.parameters()),
        "rows": train_census.rows,
        "rows_too_long": train_census.too_long,
        "rows_unfit": split_sizes(data)["train"] - len(rows),
    }
    recipe = Recipe("train", REVISION, "run", task.name, flatten(options), inputs)
    return _Plan(task, base, rows, valid_rows, config, recipe, details)


def _set_up(network: torch.nn.Module, config: TrainConfig) -> None:
    parameters = dict(network.named_parameters())
    for parameter in parameters.values():  # It may be mapped from a checkpoint that will be pruned.
        parameter.data = parameter.data.clone()
    for pattern in config.freeze:
        if not (names := [name for name in parameters if fnmatchcase(name, pattern)]):
            tops = {name.partition(".")[0] + ".*" * ("." in name) for name in parameters}
            raise unknown_name("weight to freeze", pattern, tops)
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise S2SError("every weight is frozen, which leaves nothing to train")
    for module in network.modules():
        if isinstance(module, Block):
            module.recomputed = config.recompute


def _check_shared(folder: Path, recipe: Recipe, group: Group) -> None:
    group.wait()
    if group.rank and not (
        folder.exists() and Artifact.open(folder, "run").manifest.identity == recipe.identity
    ):
        raise S2SError(f"{folder}: not every node sees this run; put it on a shared file system")


def _first_weights(
    data: Artifact, model: str | None, shape: dict[str, Any]
) -> tuple[Any, Artifact | None]:
    """The task with its network, and the model that it was loaded from unless it is new."""
    usual = class_for(data)
    model = model or usual.default_preset(split_sizes(data)["train"])
    if (preset := usual.aliases.get(model, model)) in PRESETS:
        return class_for(data, preset).create(data, preset, shape), None
    path = resolve(model)
    if isinstance(path, str) and "/" not in path and not Path(path).exists():
        raise unknown_name("model", path, PRESETS)
    base = open_model(path)
    task = class_of(base, data).load(base)
    own = task.network.config
    if own.parse(own.model_dump() | shape, "model.") != own:
        raise S2SError(f"{model}: a trained model keeps its shape; leave out the model.* settings")
    return task, base


def _fit_rows(task: Any, data: Artifact, split: str) -> pa.Table:
    """A split, still mapped, without the rows that the model cannot learn from."""
    table = read_table(data, split)
    unfit, reasons = zip(*map(task.unfit, table.to_batches()), strict=True)
    dropped = np.flatnonzero(np.concatenate(unfit)).tolist()
    if len(dropped) == len(table):
        raise S2SError(f"{data}: all of its {split} rows {reasons[0]}")
    if dropped:
        log.warning(
            "dropped %d of %d %s rows, which %s", len(dropped), len(table), split, reasons[0]
        )
    runs = pairwise([-1, *dropped, len(table)])
    return pa.concat_tables(table[gap + 1 : stop] for gap, stop in runs if stop > gap + 1)


def _announce(run: Run, plan: _Plan, sharding: Sharding) -> None:
    facts, config, base = run.details, plan.config, plan.base
    log.info(
        "%s: %.1fM parameters, %s rows, %s an update; %s",
        run.folder, facts["parameters"] / 1e6, f"{facts['rows']:,}",
        plan.task.batch_in_words(config.batch_tokens),
        facts["hardware"],
    )  # fmt: skip
    if sharding.stage:
        log.info("ZeRO stage %d, with %s", sharding.stage, config.optimizer)
    if run.state.step:
        log.info("resuming from step %d", run.state.step)
    elif base:
        log.info("fine-tuning %s", base)
    if dropped := facts["rows_too_long"]:
        log.warning(
            "dropped %d of %d training rows of over %s (see --set max_length=N)",
            dropped, dropped + facts["rows"], plan.task.length_in_words(config.max_length),
        )  # fmt: skip


if __name__ == "__main__":
    serve(lambda job, group, rank: train_rank(Job(**job).within(rank), group))
