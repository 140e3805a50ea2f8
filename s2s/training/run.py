"""A run's folder: its checkpoints, the point to resume from, and its manifests.

A save writes the checkpoint, then `resume.safetensors`, which names it, and only then prunes.
Each write is atomic, so wherever a save is cut short, the last whole one is still there.
"""

import json
import os
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from s2s.errors import S2SError
from s2s.store.artifact import RUN_MANIFEST, Artifact
from s2s.store.lock import move_into_place
from s2s.store.manifest import MANIFEST, FileEntry, hash_file
from s2s.store.model import (
    CHECKPOINTS,
    best_first,
    checkpoint_folder,
    checkpoints,
    read_tensors,
    validated,
    write_tensors,
)
from s2s.store.publish import Draft, Recipe, existing_artifact, publish
from s2s.text.tokenizer import FOLDER as TOKENIZER
from s2s.training.config import TrainConfig
from s2s.training.journal import EVENTS, LOG
from s2s.training.schedule import State
from s2s.training.task import Trainable

RESUME = "resume.safetensors"
RESOLVED_CONFIG = "config.yaml"

_PARTS = (RESUME, RESOLVED_CONFIG, MANIFEST, RUN_MANIFEST, LOG, EVENTS, TOKENIZER, CHECKPOINTS)
_OWN_NAMES = re.compile(rf"{'|'.join(_PARTS)}|{CHECKPOINTS}/step-\d+|.*(\.partial|\.DS_Store)")


class Run:
    """For the holder of the folder's writer lock, whose scratch folder this takes."""

    def __init__(
        self, recipe: Recipe, folder: Path, scratch: Path, first_state: State, force: bool
    ) -> None:
        self.folder = folder
        self.state = first_state
        self.log_bytes = 0
        self.optimizer_arrays: dict[str, np.ndarray] = {}
        self.details: dict[str, Any] = {}
        self._recipe, self._scratch = recipe, scratch
        found = existing_artifact(folder)
        if found and found.manifest.kind != "run":
            raise S2SError(
                f"{folder}: its kind is {found.manifest.kind}, not run; choose another -o"
            )
        self._is_new = force or not found
        if found and force:
            self._check_discardable()
        elif found:
            self._check_same(found)
            self.details = dict(found.manifest.details)
            self._read_resume_point()

    def resume_checkpoint(self) -> Artifact | None:
        if not self.state.step:
            return None
        for checkpoint in checkpoints(self.folder):
            if checkpoint.manifest.details["step"] == self.state.step:
                return checkpoint
        raise self._cannot_resume(checkpoint_folder(self.folder, self.state.step))

    def begin(self, task: Trainable) -> None:
        """Create the folder, or take it back to its resume point."""
        if self._is_new:
            draft = self._scratch / "run"
            draft.mkdir()
            task.save_preprocessing(draft)
            (draft / RESOLVED_CONFIG).write_text(
                yaml.safe_dump(dict(self._recipe.options), sort_keys=False)
            )
            self._recipe.manifest(self.folder).write(draft, RUN_MANIFEST)
            move_into_place(draft, self.folder)
        (self.folder / MANIFEST).unlink(missing_ok=True)
        self._remove(
            [c for c in checkpoints(self.folder) if c.manifest.details["step"] > self.state.step]
        )
        self._write_manifest(RUN_MANIFEST, {})

    def save(
        self,
        task: Trainable,
        optimizer_arrays: dict[str, np.ndarray],
        valid: dict[str, Any] | None,
        log_bytes: int,
        config: TrainConfig,
    ) -> None:
        def write(draft: Draft) -> None:
            task.save(draft.folder)
            draft.details |= {
                "step": self.state.step,
                "valid": valid,
                "origin": self.details["origin"],
            }

        options = {"run": self._recipe.identity, "step": self.state.step}
        recipe = replace(self._recipe, kind="model", options=options)
        publish(recipe, checkpoint_folder(self.folder, self.state.step), write)
        metadata = {"state": json.dumps(asdict(self.state)), "log_bytes": str(log_bytes)}
        write_tensors(self._scratch / RESUME, optimizer_arrays, metadata)
        with (self._scratch / RESUME).open("rb") as file:
            os.fsync(file.fileno())
        (self._scratch / RESUME).replace(self.folder / RESUME)
        found = checkpoints(self.folder)
        kept = (
            best_first(found)[: config.keep_best]
            + validated(found)[-config.keep_last :]
            + found[-1:]
        )
        self._remove([checkpoint for checkpoint in found if checkpoint not in kept])
        self._write_manifest(RUN_MANIFEST, {})

    def finish(self) -> Artifact:
        """Write `manifest.json`. Each checkpoint's own manifest lists its files."""
        for checkpoint in checkpoints(self.folder):  # The inputs may have moved.
            inputs = self._recipe.manifest(checkpoint.path).inputs
            if inputs != checkpoint.manifest.inputs:
                replace(checkpoint.manifest, inputs=inputs).write(checkpoint.path)
        paths = [self.folder / LOG, self.folder / RESOLVED_CONFIG]
        files = {p.name: FileEntry(p.stat().st_size, hash_file(p)) for p in paths if p.exists()}
        return self._write_manifest(MANIFEST, files)

    def _write_manifest(self, name: str, files: dict[str, FileEntry]) -> Artifact:
        state, found = self.state, checkpoints(self.folder)
        self.details |= {
            "step": state.step,
            "epoch": round(state.position.epochs, 3),
            "seconds": round(state.seconds, 1),
            "tokens": state.tokens,
            "skipped_steps": state.skipped,
            "best": next((checkpoint.path.name for checkpoint in best_first(found)), None),
            "checkpoints": [_summary(checkpoint) for checkpoint in found],
        }
        manifest = replace(self._recipe.manifest(self.folder), files=files, details=self.details)
        manifest.write(self.folder, name)
        return Artifact(self.folder, manifest)

    def _check_same(self, found: Artifact) -> None:
        if found.manifest.identity == self._recipe.identity:
            return
        old, new = found.manifest.options, self._recipe.options
        changed = [f"{key}={old.get(key)}" for key in new if old.get(key) != new[key]]
        same_inputs = {r: a.manifest.digest for r, a in self._recipe.inputs.items()} == {
            role: link.digest for role, link in found.manifest.inputs.items()
        }
        cause = (
            f"other settings ({', '.join(changed[:3])})"
            if changed and same_inputs
            else "other inputs"
        )
        raise S2SError(
            f"{self.folder}: holds a run with {cause}; "
            "choose another -o, or discard it with --force"
        )

    def _read_resume_point(self) -> None:
        if not (self.folder / RESUME).exists():
            if self.details.get("step"):
                raise self._cannot_resume(self.folder / RESUME)
            return
        self.optimizer_arrays, metadata = read_tensors(self.folder / RESUME)
        self.state = State.of(json.loads(metadata["state"]))
        self.log_bytes = int(metadata["log_bytes"])

    def _cannot_resume(self, path: Path) -> S2SError:
        return S2SError(
            f"{path}: missing or damaged, so the run cannot go on; train from it with "
            f"--model {self.folder} and another -o, or discard it with --force"
        )

    def _check_discardable(self) -> None:
        for artifact in self._recipe.inputs.values():
            if artifact.path.resolve().is_relative_to(self.folder.resolve()):
                raise S2SError(f"{self.folder}: holds this command's input; choose another -o")
        for path in sorted([*self.folder.iterdir(), *self.folder.glob(f"{CHECKPOINTS}/*")]):
            if not _OWN_NAMES.fullmatch(path.relative_to(self.folder).as_posix()):
                raise S2SError(
                    f"{path}: is no part of the run, and --force would delete it; move it"
                )

    def _remove(self, unwanted: list[Artifact]) -> None:
        for checkpoint in unwanted:  # Moved first, so that none is ever seen half deleted.
            shutil.rmtree(checkpoint.path.rename(self._scratch / checkpoint.path.name))


def _summary(checkpoint: Artifact) -> dict[str, Any]:
    details = checkpoint.manifest.details
    valid = details["valid"] or {}
    return {"step": details["step"]} | {
        k: round(v, 4) for k, v in valid.items() if type(v) is float
    }
