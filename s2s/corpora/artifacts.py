"""s2s's own artifacts as corpora: a model's output beside its input, or a split of a dataset."""

from collections.abc import Iterator

import pyarrow as pa

from s2s.corpora.rows import Reading, Row, directed_rows
from s2s.errors import S2SError
from s2s.schema import CORPUS, ID, OUTPUT, SPLITS
from s2s.store.artifact import Artifact
from s2s.store.shards import read_batches, split_sizes


def stored_rows(artifact: Artifact, split: str, keep_ids: bool = False) -> Iterator[Row]:
    """All the rows of hypotheses, or the `split` of a dataset."""
    kind = artifact.manifest.kind
    if kind not in ("dataset", "hypotheses"):
        raise S2SError(f"{artifact}: is a {kind}; give hypotheses or a dataset")
    # All metadata is text. Token ids, scores and n-best lists are not.
    left_out = {CORPUS} if keep_ids else {ID, CORPUS}
    left_out |= {"alignment"} if artifact.manifest.options.get("alignments") else set()
    splits = [name for name in SPLITS if name in split_sizes(artifact)]
    for name in splits if kind == "hypotheses" else [split]:
        for batch in read_batches(artifact, name):
            wanted = [
                c.name for c in batch.schema if c.type == pa.string() and c.name not in left_out
            ]
            for stored in batch.select(wanted).to_pylist():
                yield {column: value or "" for column, value in stored.items()}


def read_artifact(artifact: Artifact, split: str, reading: Reading) -> Iterator[Row]:
    """Pairs. Hypotheses have their output as the target."""
    kind, task = artifact.manifest.kind, artifact.manifest.task
    if kind not in ("dataset", "hypotheses") or task != "translate":
        raise S2SError(f"{artifact}: is a {task} {kind}; give translate hypotheses or a dataset")
    for row in stored_rows(artifact, split):
        found = (row.pop("source_lang"), row.pop("target_lang"))
        if kind == "hypotheses":
            row["target"] = row.pop(OUTPUT)
            if reading.directions and not any(found):
                reading.note("rows of unknown languages taken as input -> output")
        for pair in directed_rows(row.pop("source"), row.pop("target"), found, reading):
            yield pair | row
