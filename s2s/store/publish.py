"""Writing an artifact: once for each recipe, and whole or not at all."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from s2s.errors import S2SError
from s2s.store.artifact import RUN_MANIFEST, Artifact, PathLike, files_in
from s2s.store.lock import move_into_place, writer_lock
from s2s.store.manifest import MANIFEST, FileEntry, Manifest, hash_file, hash_value
from s2s.store.uses import note_place

log = logging.getLogger(__name__)


def work_folder() -> Path:
    return Path(os.environ.get("S2S_WORK") or "s2s-work")


@dataclass(frozen=True)
class Recipe:
    """Everything that decides an artifact's content."""

    stage: str
    revision: int
    """Raised whenever the stage's code changes what it writes."""
    kind: str
    task: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that affect the result, as JSON values."""
    inputs: Mapping[str, Artifact] = field(default_factory=dict)
    """Input artifacts by role."""
    file_hashes: Sequence[str] = ()
    """Content hashes of the inputs that are not artifacts."""
    input: str | None = None
    """What the task reads, if it has a choice. By default, what its input artifacts say."""

    @property
    def identity(self) -> str:
        digests = {role: artifact.manifest.digest for role, artifact in self.inputs.items()}
        terms = [self.stage, self.revision, self.task, self.options, digests, self.file_hashes]
        return hash_value([*terms, self.input] if self.input else terms)

    def folder(self, output: PathLike | None) -> Path:
        return Path(output) if output else work_folder() / f"{self.stage}-{self.identity[:12]}"

    def manifest(self, folder: Path) -> Manifest:
        """The manifest for `folder`, with no files yet."""
        links = {role: artifact.link_from(folder) for role, artifact in self.inputs.items()}
        theirs = (it.manifest.input for it in self.inputs.values() if it.manifest.task == self.task)
        return Manifest(
            self.kind, self.task, self.stage, self.identity, dict(self.options), links,
            input=self.input or next(theirs, None),
        )  # fmt: skip


@dataclass
class Draft:
    """An artifact being written. Every file left in `folder` becomes part of it."""

    folder: Path
    details: dict[str, Any] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    """Rows in each shard, by file name."""

    def entries(self) -> dict[str, FileEntry]:
        return {
            name: FileEntry(path.stat().st_size, hash_file(path), self.rows.get(name))
            for name, path in files_in(self.folder).items()
        }


def publish(recipe: Recipe, output: PathLike | None, write: Callable[[Draft], None]) -> Artifact:
    """The artifact for `recipe`, calling `write` to fill it unless it exists already.

    >>> def write(draft):
    ...     (draft.folder / "weights").write_bytes(b"...")
    >>> model = publish(Recipe("average", 1, "model", "translate"), "my-model", write)
    """
    target = recipe.folder(output)
    with writer_lock(target) as scratch:
        manifest = recipe.manifest(target)
        note_place(target, map(Artifact(target.resolve(), manifest).input_path, manifest.inputs))
        found = existing_artifact(target)
        if found and found.manifest.identity == recipe.identity and not found.damaged_files():
            log.info("%s is up to date", target)
            # Written anew, for Make to see and in case the inputs have moved.
            manifest = replace(found.manifest, inputs=manifest.inputs)
            manifest.write(target)
            return Artifact(target, manifest)
        if found:
            _check_replaceable(found, recipe)
        draft = Draft(scratch / "artifact")
        draft.folder.mkdir()
        write(draft)
        manifest = replace(manifest, files=draft.entries(), details=draft.details)
        manifest.write(draft.folder)
        if found := existing_artifact(target):  # Writing may have taken hours.
            _check_replaceable(found, recipe)
        move_into_place(draft.folder, target)
    return Artifact(target, manifest)


def existing_artifact(target: Path) -> Artifact | None:
    """What s2s wrote at `target`, or None if the place is free. Anything else is refused."""
    for name in (MANIFEST, RUN_MANIFEST):
        if (target / name).is_file():
            return Artifact(target, Manifest.read(target, name))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise S2SError(f"{target}: exists and was not made by s2s; choose another -o")
    if target.resolve() == Path.cwd():
        raise S2SError(f"{target}: is the current folder; give -o a folder of its own")
    return None


def _check_replaceable(found: Artifact, recipe: Recipe) -> None:
    if found.manifest.stage == "train":
        raise S2SError(f"{found.path}: holds training, which would be lost; choose another -o")
    if found.manifest.kind != recipe.kind:
        raise S2SError(
            f"{found.path}: its kind is {found.manifest.kind}, not {recipe.kind}; choose another -o"
        )
    if any(found.path.samefile(artifact.path) for artifact in recipe.inputs.values()):
        raise S2SError(f"{found.path}: is an input of this command; choose another -o")
    if foreign := found.unlisted_files():
        raise S2SError(
            f"{found.path}: replacing it would delete {foreign[0]}, which s2s did not write; "
            "move that file or choose another -o"
        )
