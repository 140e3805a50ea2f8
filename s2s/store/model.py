"""A model's files, and finding the models in a run. Nothing here is ever executed or unpickled."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from s2s.errors import S2SError
from s2s.store.artifact import Artifact, PathLike

WEIGHTS = "model.safetensors"
CONFIG = "config.json"
CHECKPOINTS = "checkpoints"
PRETRAINED = "pretrained"
"""How the "origin" in a manifest begins, if the first weights came from another toolkit."""


def write_tensors(
    path: Path, tensors: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    # Written by Python, so that a full disk is an OSError and the file gets the usual permissions.
    path.write_bytes(safetensors.numpy.save(dict(tensors), metadata))


def read_tensors(path: Path, framework: str = "numpy") -> tuple[dict[str, Any], dict[str, str]]:
    """A safetensors file's tensors and its metadata. For "pt", they are mapped, not copied."""
    try:
        with safetensors.safe_open(path, framework) as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise S2SError(f"{path}: damaged ({error})") from None


def read_config(model: Artifact) -> dict[str, Any]:
    try:
        return dict(json.loads((model.path / CONFIG).read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise S2SError(f"{model.path / CONFIG}: damaged ({error})") from None


def checkpoint_folder(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step-{step}"


def checkpoints(run: Path) -> list[Artifact]:
    """A run's whole checkpoints, oldest first. Copies and other folders beside them don't count."""
    found = {}
    for folder in (run / CHECKPOINTS).glob("step-*"):
        with suppress(S2SError, FileNotFoundError):  # Damaged, or pruned by training just now.
            checkpoint = Artifact.open(folder, "model")
            if folder == checkpoint_folder(run, step := checkpoint.manifest.details.get("step", 0)):
                found[step] = checkpoint
    return [found[step] for step in sorted(found)]


def validated(found: list[Artifact]) -> list[Artifact]:
    """Leaves out a checkpoint that was saved only to resume from."""
    return [checkpoint for checkpoint in found if checkpoint.manifest.details["valid"]]


def best_first(found: list[Artifact]) -> list[Artifact]:
    """The validated checkpoints by their metric, with the loss to break ties."""

    def merit(checkpoint: Artifact) -> tuple[float, float, int]:
        valid, step = checkpoint.manifest.details["valid"], checkpoint.manifest.details["step"]
        score = valid[valid["metric"]]
        return score if valid["higher_is_better"] else -score, -valid["loss"], step

    return sorted(validated(found), key=merit, reverse=True)


def open_model(path: PathLike) -> Artifact:
    """The model at `path`. A run stands for its best checkpoint."""
    artifact = Artifact.open(path, "model", "run")
    if artifact.manifest.kind == "model":
        return artifact
    if not (found := checkpoints(artifact.path)):
        raise S2SError(f"{artifact.path}: has no checkpoint yet; let `s2s train` run for longer")
    return (best_first(found) or found[-1:])[0]
