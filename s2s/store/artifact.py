"""Reading an artifact: a folder and its manifest."""

import os
from dataclasses import dataclass
from pathlib import Path

from s2s.errors import S2SError
from s2s.store.manifest import MANIFEST, Link, Manifest
from s2s.store.uses import hold

# A run has this manifest, which lists no files, from its start; `manifest.json` comes at its end.
RUN_MANIFEST = "run.json"

PathLike = str | os.PathLike[str]


def is_artifact(path: PathLike) -> bool:
    # Unlike Path.is_file, this answers False for text too long to be a path.
    return any(os.path.isfile(Path(path, name)) for name in (MANIFEST, RUN_MANIFEST))  # noqa: PTH113


def files_in(folder: Path) -> dict[str, Path]:
    """By relative name. A link to a folder counts as a file."""
    paths = sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path for path in paths}


@dataclass(frozen=True)
class Artifact:
    """Stages return these, and take them wherever they take a path."""

    path: Path
    manifest: Manifest

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def open(cls, path: PathLike, *kinds: str) -> "Artifact":
        """Open the artifact at `path`, which must be one of `kinds` if any are given."""
        artifact = cls.open_unchecked(path, *kinds)
        hold(artifact.path, artifact)
        if damaged := artifact.damaged_files():
            raise S2SError(
                f"{artifact.path / damaged[0]}: missing or changed since it was written; "
                f"run `s2s {artifact.manifest.stage}` again"
            )
        return artifact

    @classmethod
    def open_unchecked(cls, path: PathLike, *kinds: str) -> "Artifact":
        """As `open`, but its files may be damaged."""
        folder = Path(path)
        if folder.name == MANIFEST:  # As a Makefile's `$<` gives it.
            folder = folder.parent
        wanted = " or ".join(kinds) or "artifact"
        if not folder.exists():
            raise S2SError(f"{folder}: no such {wanted}")
        if not is_artifact(folder):
            raise S2SError(f"{folder}: not an s2s {wanted} (a folder with a {MANIFEST})")
        manifest = Manifest.read(folder, MANIFEST if (folder / MANIFEST).exists() else RUN_MANIFEST)
        if kinds and manifest.kind not in kinds:
            raise S2SError(f"{folder}: its kind is {manifest.kind}, but {wanted} is needed here")
        return cls(folder, manifest)

    def damaged_files(self) -> list[str]:
        """The listed files that are missing or have another size."""
        return [
            name
            for name, entry in self.manifest.files.items()
            if not (self.path / name).is_file() or (self.path / name).stat().st_size != entry.bytes
        ]

    def unlisted_files(self) -> list[str]:
        """The files in its folder that its manifest does not know."""
        own = {*self.manifest.files, MANIFEST, f".{MANIFEST}.partial", ".DS_Store"}
        return [name for name in files_in(self.path) if name not in own]

    def link_from(self, folder: Path) -> Link:
        return Link(os.path.relpath(self.path.resolve(), folder.resolve()), self.manifest.digest)

    def input_path(self, role: str) -> Path:
        return (self.path / self.manifest.inputs[role].path).resolve()

    def follow(self, role: str, remedy: str) -> "Artifact":
        """Open the input in `role`, if it is still what this artifact was made from."""
        if role not in self.manifest.inputs:
            raise S2SError(f"{self.path}: records no {role}; {remedy}")
        path = self.input_path(role)
        if not is_artifact(path):
            raise S2SError(f"{self.path}: its {role} is no longer at {path}; {remedy}")
        found = Artifact.open(path)
        if found.manifest.digest != self.manifest.inputs[role].digest:
            raise S2SError(f"{self.path}: its {role} at {path} has been replaced; {remedy}")
        return found
