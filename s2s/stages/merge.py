"""merge: the shards of one decode to the whole of it, or several datasets to one."""

import logging
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from s2s.corpora.census import report_labels
from s2s.corpora.joining import check_joinable, join_datasets
from s2s.corpora.report import report_splits
from s2s.errors import S2SError
from s2s.schema import schema_for
from s2s.store.artifact import Artifact, PathLike
from s2s.store.publish import Draft, Recipe, publish
from s2s.store.shards import ShardWriter, read_batches, split_sizes
from s2s.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

REVISION = 2
BLOCK_ROWS = 8192
"""About this many rows of hypotheses are in memory at a time."""

_MOST_NAMED = 8
_OF_SHARDS = ("rows_of_whole", "file_hashes")


def merge(*artifacts: PathLike, output: PathLike | None = None) -> Artifact:
    """Join every shard of a decode, given in any order; or datasets, in the order given.

    >>> whole = merge("shard-1", "shard-0")
    """
    if not artifacts:
        raise S2SError("there is nothing to merge; name the shards of a decode, or datasets")
    parts = [Artifact.open(path, "hypotheses", "dataset") for path in artifacts]
    first = parts[0].manifest
    for part in parts:
        if (part.manifest.kind, part.manifest.task) != (first.kind, first.task):
            raise S2SError(
                f"{part}: its kind is {part.manifest.task} {part.manifest.kind}, but that of "
                f"{parts[0]} is {first.task} {first.kind}; merge one kind at a time"
            )
        if (read := schema_for(part.manifest).input) != schema_for(first).input:
            raise S2SError(f"{part}: holds {read}, unlike {parts[0]}; merge one kind at a time")
    return (_merge_datasets if first.kind == "dataset" else _merge_shards)(parts, output)


def _merge_datasets(datasets: Sequence[Artifact], output: PathLike | None) -> Artifact:
    check_joinable(datasets)

    def write(draft: Draft) -> None:
        join_datasets(datasets, draft)
        if "tokenizer" in draft.details:
            Tokenizer.load(datasets[0].path).save(draft.folder)

    inputs = {f"dataset {number}": dataset for number, dataset in enumerate(datasets, 1)}
    recipe = Recipe("merge", REVISION, "dataset", datasets[0].manifest.task, inputs=inputs)
    whole = publish(recipe, output, write)
    report_splits(whole.manifest.details["splits"], schema_for(whole.manifest), command="prepare ")
    report_labels(whole.manifest.details)
    return whole


def _merge_shards(given: Sequence[Artifact], output: PathLike | None) -> Artifact:
    shards = _in_order(given)
    first = shards[0].manifest

    def write(draft: Draft) -> None:
        with ShardWriter(draft, first.options["split"]) as writer:
            for batch in _interleaved(shards, first.options["split"]):
                writer.write(batch)
        draft.details |= {k: v for k, v in first.details.items() if k not in _OF_SHARDS}
        if failed := sum(shard.manifest.details.get("failed", 0) for shard in shards):
            draft.details["failed"] = failed
        if beside := [name for name in first.files if "/" not in name]:
            log.warning("only rows are joined; files such as %s stay in the shards", min(beside))
        log.info("%s rows from %d shards", f"{writer.rows:,}", len(shards))

    options = {name: value for name, value in first.options.items() if name not in ("shard", "to")}
    inputs = {f"shard {number}": shard for number, shard in enumerate(shards)}
    recipe = Recipe("merge", REVISION, "hypotheses", first.task, options, inputs)
    return publish(recipe, output, write)


def _in_order(shards: Sequence[Artifact]) -> list[Artifact]:
    """Refuses anything but each shard of one decode, once."""
    found: dict[int, Artifact] = {}
    for shard in shards:
        if not shard.manifest.options.get("shard"):
            raise S2SError(f"{shard}: is not a shard; `s2s decode --shard I/N` makes those")
        ours, theirs = _origin(shard), _origin(shards[0])
        for what in ours | theirs:
            if ours.get(what) != theirs.get(what):
                raise S2SError(
                    f"{shard} and {shards[0]} are not shards of one decode: they differ in {what}"
                )
        number, count = shard.manifest.options["shard"]
        if number in found:
            raise S2SError(f"{found[number]} and {shard} are both shard {number}/{count}; give one")
        found[number] = shard
    if missing := [f"{number}/{count}" for number in range(count) if number not in found]:
        more = f" and {len(missing) - _MOST_NAMED} more" if missing[_MOST_NAMED:] else ""
        raise S2SError(
            f"missing: shard {', '.join(missing[:_MOST_NAMED])}{more}; "
            f"decode with --shard {missing[0]}, and give every shard"
        )
    for number, shard in found.items():
        rows, whole = sum(split_sizes(shard).values()), shard.manifest.details["rows_of_whole"]
        if rows != (due := len(range(number, whole, count))):
            raise S2SError(f"{shard}: has {rows:,} rows and not {due:,}; decode it again")
    return [found[number] for number in range(count)]


def _origin(shard: Artifact) -> dict[str, Any]:
    """All that the shards of one decode have in common, by the name that a user would give it."""
    manifest = shard.manifest
    options = {name: value for name, value in manifest.options.items() if name != "shard"}
    return (
        {"the number of shards": manifest.options["shard"][1]}
        | {f"the {role}": link.digest for role, link in manifest.inputs.items()}
        | {f"the option {name}": value for name, value in options.items()}
        | {"the content of the files": manifest.details.get("file_hashes")}
        | {"the number of rows": manifest.details["rows_of_whole"]}
    )


def _interleaved(shards: Sequence[Artifact], split: str) -> Iterator[pa.RecordBatch]:
    """Row r of the whole is row r // N of shard r % N."""
    size = max(BLOCK_ROWS // len(shards), 1)
    for blocks in zip_longest(*(_blocks(shard, split, size) for shard in shards)):
        tables = [table for table in blocks if table is not None]
        places = np.concatenate([np.arange(len(table)) for table in tables])
        yield from pa.concat_tables(tables).take(np.argsort(places, kind="stable")).to_batches()


def _blocks(shard: Artifact, split: str, size: int) -> Iterator[pa.Table]:
    """Its rows, `size` at a time."""
    waiting: list[pa.RecordBatch] = []
    for batch in read_batches(shard, split) if split_sizes(shard) else ():
        table = pa.Table.from_batches([*waiting, batch])
        while len(table) >= size:
            yield table.slice(0, size)
            table = table.slice(size)
        waiting = table.to_batches()
    if any(map(len, waiting)):
        yield pa.Table.from_batches(waiting)
