"""`manifest.json`: what an artifact is, what it holds and where it came from."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from s2s.errors import S2SError

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
MAX_MANIFEST_BYTES = 64 << 20


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_value(value: Any) -> str:
    """The hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_json(path: Path, value: Any) -> None:
    """Replace `path` atomically and durably."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        json.dump(value, file, indent=2)
        file.write("\n")
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@dataclass(frozen=True)
class FileEntry:
    bytes: int
    sha256: str
    rows: int | None = None
    """The number of rows, for a shard."""


@dataclass(frozen=True)
class Link:
    """An input artifact: its path from the folder that holds this manifest, and its digest."""

    path: str
    digest: str


@dataclass(frozen=True)
class Manifest:
    kind: str
    """dataset, run, model, hypotheses or export."""
    task: str
    stage: str
    identity: str
    """The hash of the recipe: equal identities mean that there is no work to do."""
    options: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Link] = field(default_factory=dict)
    """Input artifacts by role."""
    files: dict[str, FileEntry] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    """What the stage found out, such as counts and scores."""
    input: str | None = None
    """What the task reads, if it has a choice."""

    @property
    def digest(self) -> str:
        """The hash of the content, which stays the same wherever the folder is moved."""
        hashes = {name: entry.sha256 for name, entry in self.files.items()}
        return hash_value([self.kind, self.task, hashes])

    def write(self, folder: Path, name: str = MANIFEST) -> None:
        write_json(
            folder / name, {"format": "s2s", "format_version": FORMAT_VERSION} | asdict(self)
        )

    @classmethod
    def read(cls, folder: Path, name: str = MANIFEST) -> "Manifest":
        path = folder / name
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise S2SError(f"{path}: larger than the limit of {MAX_MANIFEST_BYTES >> 20} MB")
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if stored["format"] != "s2s":
                raise ValueError("another format")
            if stored["format_version"] > FORMAT_VERSION:
                raise S2SError(
                    f"{path}: format version {stored['format_version']} is newer than this s2s "
                    f"reads ({FORMAT_VERSION}); upgrade s2s"
                )
            manifest = cls(
                kind=stored["kind"],
                task=stored["task"],
                stage=stored["stage"],
                identity=stored["identity"],
                options=dict(stored["options"]),
                inputs={role: Link(**link) for role, link in stored["inputs"].items()},
                files={file: FileEntry(**entry) for file, entry in stored["files"].items()},
                details=dict(stored["details"]),
                input=stored.get("input"),
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise S2SError(f"{path}: not an s2s manifest, or a damaged one") from error
        for file in map(PurePosixPath, manifest.files):
            if file.is_absolute() or ".." in file.parts:
                raise S2SError(f"{path}: lists {file}, which is outside its folder")
        return manifest
