"""Rows on disk: `SPLIT/00000.arrow`, in the Arrow IPC file format, read by memory mapping.

Arrow is given paths as bytes, because it would encode a string as UTF-8 whatever the locale.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from s2s.errors import S2SError
from s2s.store.artifact import Artifact
from s2s.store.publish import Draft

SHARD_BYTES = 64 << 20


class ShardWriter:
    """Writes one split of a draft. A split that gets no rows leaves no files.

    >>> with ShardWriter(draft, "train") as writer:
    ...     writer.write(pa.record_batch({"id": ["1"], "source": ["Hello."]}))
    """

    def __init__(self, draft: Draft, split: str) -> None:
        self.rows = 0
        self._draft = draft
        self._split = split
        self._names: list[str] = []
        self._file: pa.ipc.RecordBatchFileWriter | None = None
        self._bytes = 0

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        if self._file is None:
            self._names.append(f"{self._split}/{len(self._names):05d}.arrow")
            path = self._draft.folder / self._names[-1]
            path.parent.mkdir(exist_ok=True)
            self._sink = pa.OSFile(os.fsencode(path), "wb")
            self._file = pa.ipc.new_file(self._sink, batch.schema)
            self._draft.rows[self._names[-1]] = self._bytes = 0
        self._file.write_batch(batch)
        self._draft.rows[self._names[-1]] += batch.num_rows
        self.rows += batch.num_rows
        self._bytes += batch.nbytes
        if self._bytes >= SHARD_BYTES:
            self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._sink.close()
            self._file = None


def split_sizes(artifact: Artifact) -> dict[str, int]:
    """The number of rows in each split that has any."""
    sizes: dict[str, int] = {}
    for name, entry in artifact.manifest.files.items():
        if entry.rows is not None:
            split = name.partition("/")[0]
            sizes[split] = sizes.get(split, 0) + entry.rows
    return sizes


def read_batches(
    artifact: Artifact, split: str, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """A split's rows in order. Only one shard is mapped at a time."""
    for path in _shard_paths(artifact, split):
        yield from _map_shard(path, columns).to_batches()


def read_table(artifact: Artifact, split: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A whole split, mapped and not loaded."""
    return pa.concat_tables(_map_shard(path, columns) for path in _shard_paths(artifact, split))


def _shard_paths(artifact: Artifact, split: str) -> list[Path]:
    splits = split_sizes(artifact)
    if split not in splits:
        raise S2SError(f"{artifact.path}: has no {split} split, only {', '.join(splits)}")
    names = sorted(name for name in artifact.manifest.files if name.startswith(f"{split}/"))
    return [artifact.path / name for name in names]


def _map_shard(path: Path, columns: Sequence[str] | None) -> pa.Table:
    try:
        table = pa.ipc.open_file(pa.memory_map(os.fsencode(path))).read_all()
    except pa.ArrowInvalid as error:
        raise S2SError(
            f"{path}: damaged ({error}); delete the artifact and make it again"
        ) from None
    return table if columns is None else table.select(list(columns))
