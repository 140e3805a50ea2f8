"""The inspect stage: what an artifact is, where it came from and what it holds."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from s2s.errors import S2SError
from s2s.schema import SPLITS
from s2s.stages.convert import resolve
from s2s.store.artifact import Artifact, PathLike
from s2s.store.lines import MAX_LINE_CHARACTERS
from s2s.store.manifest import MANIFEST, FileEntry
from s2s.store.shards import read_batches, split_sizes

Row = dict[str, Any]

_LOG = "log.jsonl"
_SLICE_ROWS = 256
_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Origin:
    """An input artifact, and if it is still in place, its own inputs."""

    role: str
    path: str
    status: Literal["ok", "gone", "replaced"]
    kind: str | None = None
    stage: str | None = None
    inputs: list["Origin"] = field(default_factory=list)

    def __str__(self) -> str:
        note = f"{self.kind}, by s2s {self.stage}" if self.status == "ok" else self.status
        return f"{self.role}: {self.path} ({note})"


@dataclass(frozen=True)
class Description:
    path: str
    kind: str
    task: str
    stage: str
    identity: str
    finished: bool
    """False for a run that is still training, or was stopped."""
    options: dict[str, Any]
    inputs: list[Origin]
    details: dict[str, Any]
    """The statistics that its stage recorded."""
    splits: dict[str, int]
    columns: dict[str, str]
    """Arrow types, by column name."""
    files: dict[str, FileEntry]
    damaged_files: list[str]
    checkpoints: list[str]
    """A run's checkpoints that are on disk, oldest first."""
    last_log: Row | None
    """The newest entry in a run's log."""


def inspect(artifact: PathLike, split: str | None = None) -> Description:
    """Describe an artifact, even a damaged or unfinished one. `split` leaves the others out.

    >>> inspect("my-data").splits
    {'train': 29000, 'valid': 1014, 'test': 1000}
    """
    found = Artifact.open_unchecked(resolve(artifact))
    manifest = found.manifest
    splits = _splits(found, split)
    damaged = found.damaged_files()
    columns = {}
    if splits and not damaged:
        schema = next(read_batches(found, next(iter(splits)))).schema
        columns = {column.name: str(column.type) for column in schema}
    return Description(
        path=str(found.path),
        kind=manifest.kind,
        task=manifest.task,
        stage=manifest.stage,
        identity=manifest.identity,
        finished=(found.path / MANIFEST).exists(),
        options=manifest.options,
        inputs=origins(found),
        details=manifest.details,
        splits=splits,
        columns=columns,
        files={
            name: entry
            for name, entry in manifest.files.items()
            if split is None or name.startswith(f"{split}/")
        },
        damaged_files=damaged,
        checkpoints=_checkpoints(found),
        last_log=_last_entry(found.path),
    )


def rows(artifact: PathLike, split: str | None = None) -> Iterator[Row]:
    """The rows of a dataset or of hypotheses, each with its split; or the entries of a run's log.

    Rows that prepare rejected come only when `split` names them. Of audio, only its size comes.
    """
    found = Artifact.open(resolve(artifact))
    splits = list(_splits(found, split))
    if found.manifest.kind == "run":
        yield from log_entries(found.path)
        return
    if not splits:
        raise S2SError(f"{found.path}: this {found.manifest.kind} has no rows; leave out --rows")
    for name in [name for name in splits if name in SPLITS] or splits:
        for batch in map(_without_audio, read_batches(found, name)):
            for start in range(0, batch.num_rows, _SLICE_ROWS):
                for row in batch.slice(start, _SLICE_ROWS).to_pylist():
                    yield {"split": name} | row


def _without_audio(batch: pa.RecordBatch) -> pa.RecordBatch:
    for place, column in enumerate(batch.schema):
        if column.type in (pa.binary(), pa.large_binary()):
            batch = batch.set_column(place, f"{column.name}_bytes", pc.binary_length(batch[place]))
    return batch


def _splits(artifact: Artifact, only: str | None) -> dict[str, int]:
    sizes = split_sizes(artifact)
    if only is None:
        return {name: sizes[name] for name in SPLITS if name in sizes} | sizes
    if only not in sizes:
        others = f"only {', '.join(sizes)}" if sizes else "nor any other"
        raise S2SError(f"{artifact.path}: has no {only} split, {others}")
    return {only: sizes[only]}


def origins(artifact: Artifact, descendants: frozenset[Path] = frozenset()) -> list[Origin]:
    """The tree of an artifact's inputs."""
    descendants |= {artifact.path.resolve()}
    tree = []
    for role, link in artifact.manifest.inputs.items():
        path = artifact.input_path(role)
        try:
            found = Artifact.open_unchecked(path)
        except S2SError:
            tree.append(Origin(role, str(path), "replaced" if path.exists() else "gone"))
            continue
        # Nothing is its own ancestor, so a loop means that a folder was written over.
        if found.manifest.digest != link.digest or path in descendants:
            tree.append(Origin(role, str(path), "replaced"))
        else:
            inputs = origins(found, descendants)
            kind, stage = found.manifest.kind, found.manifest.stage
            tree.append(Origin(role, str(path), "ok", kind, stage, inputs))
    return tree


def _checkpoints(artifact: Artifact) -> list[str]:
    names = [path.parent.name for path in artifact.path.glob(f"checkpoints/step-*/{MANIFEST}")]
    return sorted(names, key=lambda name: (len(name), name))  # Step 9 comes before step 10.


def log_entries(run: Path, start: int = 0) -> Iterator[Row]:
    """The entries of a run's log, from the first line that begins after byte `start`, if given."""
    path = run / _LOG
    if not path.is_file():
        return
    with path.open("rb") as file:
        if file.seek(start):
            file.readline(MAX_LINE_CHARACTERS)
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), b""), 1):
            if line.isspace():
                continue
            try:
                entry = json.loads(line.decode().removeprefix("\ufeff"))
            except (ValueError, RecursionError):
                if not line.endswith(b"\n") and not file.peek(1):
                    return  # Training is writing it, or was killed as it did.
                entry = None
            if not isinstance(entry, dict):
                raise S2SError(f"{path}:{number}: not a JSON object; delete that line")
            yield entry


def _last_entry(run: Path) -> Row | None:
    size = (run / _LOG).stat().st_size if (run / _LOG).is_file() else 0
    with suppress(S2SError):  # From the start, an error has its line number.
        if newest := deque(log_entries(run, max(size - _TAIL_BYTES, 0)), maxlen=1):
            return newest[0]
    return next(iter(deque(log_entries(run), maxlen=1)), None)
