"""average: checkpoints of one run, or models of one shape, to their mean."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from s2s.errors import S2SError
from s2s.search.ngram import is_ngram
from s2s.stages.convert import resolve
from s2s.store.artifact import Artifact, PathLike
from s2s.store.bundle import bundle_files, copy_files
from s2s.store.manifest import Link, Manifest, write_json
from s2s.store.model import (
    CONFIG,
    WEIGHTS,
    best_first,
    checkpoints,
    open_model,
    read_config,
    read_tensors,
    validated,
    write_tensors,
)
from s2s.store.publish import Draft, Recipe, publish

log = logging.getLogger(__name__)

REVISION = 1
_MUST_MATCH = {"family": "shapes", "model": "shapes", "tokenizer": "tokenizers"} | {
    name: name for name in ("labels", "speakers")
}
DEFAULT_BEST = 3


def average(
    *models: PathLike,
    best: int | None = None,
    last: int | None = None,
    output: PathLike | None = None,
) -> Artifact:
    """Average a run's `best` or `last` checkpoints (by default its best 3), or the given models.

    Floats are summed in float64. Everything else, such as integer buffers, is the newest model's.
    """
    paths = [resolve(model) for model in models]
    for model, path in zip(models, paths, strict=True):
        if is_ngram(Artifact.open(path, "run", "model")):
            raise S2SError(f"{model}: an n-gram model has no weights to average; use it as it is")
    chosen = _choose(paths, best, last)
    chosen.sort(key=lambda model: model.manifest.details.get("step", 0))
    newest = chosen[-1]
    for model in chosen:
        _check_alike(model, newest)

    def write(draft: Draft) -> None:
        bundle = bundle_files(newest)
        shared = all(bundle_files(model) == bundle for model in chosen)
        if not shared:
            log.warning("the models' bundles differ, so their mean has none; run `s2s tune` on it")
        copy_files(newest, draft.folder, without=[WEIGHTS, *([] if shared else bundle)])
        if len({read_config(model).get("written") for model in chosen}) > 1:
            write_json(draft.folder / CONFIG, read_config(newest) | {"written": None})
        write_tensors(draft.folder / WEIGHTS, _mean(chosen))
        draft.details["origin"] = newest.manifest.details["origin"]
        draft.details["averaged"] = [model.path.name for model in chosen]
        log.info("averaged %s", ", ".join(draft.details["averaged"]))

    inputs = {f"model {number}": model for number, model in enumerate(chosen, 1)}
    return publish(
        Derived("average", REVISION, "model", newest.manifest.task, inputs=inputs), output, write
    )


@dataclass(frozen=True)
class Derived(Recipe):
    """Of a model that is made from others, of which the newest is its last input."""

    def manifest(self, folder: Path) -> Manifest:
        """Also link to the newest model's dataset, which outlives pruned checkpoints."""
        manifest, newest = super().manifest(folder), list(self.inputs.values())[-1]
        if link := newest.manifest.inputs.get("dataset"):
            path = os.path.relpath(newest.input_path("dataset"), folder.resolve())
            return replace(manifest, inputs=manifest.inputs | {"dataset": Link(path, link.digest)})
        return manifest


def _choose(paths: Sequence[PathLike], best: int | None, last: int | None) -> list[Artifact]:
    if best is not None and last is not None:
        raise S2SError("give --best or --last, not both")
    if not paths or min(count for count in (best, last, 1) if count is not None) < 1:
        raise S2SError(
            "there is nothing to average: name a run or models, and a count of 1 or more"
        )
    first = Artifact.open(paths[0], "run", "model")
    if len(paths) > 1 or first.manifest.kind == "model":
        if best or last:
            raise S2SError("--best and --last choose among the checkpoints of one run")
        return [open_model(path) for path in paths]
    found = checkpoints(first.path)
    chosen = validated(found)[-last:] if last else best_first(found)[: best or DEFAULT_BEST]
    chosen = chosen or [open_model(first)]
    if len(chosen) < (best or last or 0):
        log.warning("%s has only %d such checkpoints", first.path, len(chosen))
    return chosen


def _check_alike(model: Artifact, newest: Artifact) -> None:
    ours, theirs = read_config(model), read_config(newest)
    # An imported model leaves out the settings that it has no use for; its fine-tunings list all.
    shape, their_shape = ours.get("model", {}), theirs.get("model", {})
    ours["model"], theirs["model"] = their_shape | shape, shape | their_shape
    for config in (ours, theirs):
        config["speakers"] = config.get("voice", {}).get("speakers")
    for key, what in _MUST_MATCH.items():
        if ours.get(key) != theirs.get(key):
            raise S2SError(
                f"{model.path} and {newest.path} have different {what}, so they have no mean"
            )
    if model.manifest.details["origin"] != newest.manifest.details["origin"]:
        log.warning(
            "%s and %s began from different random weights, so their mean will be no use; "
            "average checkpoints of one run, or fine-tunings of one model", model, newest,
        )  # fmt: skip


def _mean(models: Sequence[Artifact]) -> dict[str, np.ndarray]:
    newest = read_tensors(models[-1].path / WEIGHTS)[0]
    sums = {k: v.astype(np.float64) for k, v in newest.items() if v.dtype.kind == "f"}
    for model in models[:-1]:
        tensors = read_tensors(model.path / WEIGHTS)[0]
        if {k: v.shape for k, v in tensors.items()} != {k: v.shape for k, v in newest.items()}:
            raise S2SError(f"{model.path} and {models[-1].path} hold different tensors")
        for name, total in sums.items():
            total += tensors[name]
    return newest | {
        name: np.asarray(total / len(models), np.float32) for name, total in sums.items()
    }
